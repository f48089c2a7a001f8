#include "probes/checks/resume/history.h"

#include <algorithm>
#include <functional>

#include "core/base/hash.h"

namespace detcheck {
namespace {

using Value = History::Value;
using Values = History::Values;

bool is_matched_by_name(const Value& value) { return value.found != Found::AtBoundary; }

// Each step of a model begins with what the last one left. The last worker to end it leaves what they share.
void carry_over(Histories& streams) {
  const History& last = streams.rbegin()->second;
  for (auto& [stream, history] : streams) {
    for (size_t step = 1; step < std::min(history.steps.size(), last.steps.size() + 1); ++step) {
      std::map<uint64_t, uint64_t> shared;
      for (const Value& value : last.steps[step - 1].after) shared[value.storage] = value.content;
      for (Value value : history.steps[step - 1].after) {
        if (const auto later = shared.find(value.storage); later != shared.end())
          value.content = later->second;
        if (value.lasts()) history.steps[step].before.push_back(value);
      }
    }
  }
}

// Removes the pairs that agree in `key`, those of one name first.
void remove_pairs(Values& own, Values& other, uint64_t Value::*key) {
  std::multimap<std::pair<uint64_t, std::string_view>, Value> free;
  for (const Value& value : other) free.emplace(std::pair{value.*key, std::string_view(*value.name)}, value);
  for (const bool by_name : {true, false}) {
    std::erase_if(own, [&](const Value& value) {
      const auto match = by_name ? free.find({value.*key, *value.name}) : free.lower_bound({value.*key, ""});
      if (match == free.end() || match->first.first != value.*key) return false;
      free.erase(match);
      return true;
    });
  }
  other.clear();
  for (const auto& [place, value] : free) other.push_back(value);
}

size_t count_shared(Values a, Values b) {
  const size_t all = a.size();
  remove_pairs(a, b, &Value::content);
  return all - a.size();
}

Values parameters_of(Values values) {
  std::erase_if(values, [](const Value& value) { return value.part != Part::Parameter; });
  return values;
}

// By the values that it starts from; then, as skipped steps leave the same ones, by its first step; then by
// its end.
Alignment best_alignment(const Histories& whole, int stream, const History& resumed, size_t warm_up) {
  Alignment best;
  std::optional<std::tuple<size_t, size_t, bool, int64_t>> best_score;
  for (const auto& [number, history] : whole) {
    for (size_t offset = 0; offset < history.steps.size(); ++offset) {
      const Alignment one{stream, &history, &resumed, offset, warm_up};
      const auto end = static_cast<int64_t>(offset + resumed.steps.size() - warm_up);
      const std::tuple score{count_shared(parameters_of(one.theirs(0).before), one.ours(0).before),
                             count_shared(one.theirs(0).after, one.ours(0).after), number == stream,
                             -std::abs(std::ssize(history.steps) - end)};
      if (best_score && score <= *best_score) continue;
      best_score = score;
      best = one;
    }
  }
  return best;
}

}  // namespace

void HistoryWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const auto* probe = event.as<Probe>();
  const auto* end = event.as<StepEnd>();
  if (end == nullptr && (probe == nullptr || probe->found == Found::Logged)) return;
  History& history = streams_.try_emplace(event.stream.number(), History{event.step}).first->second;
  if (history.steps.empty() || history.steps.back().has_ended) history.steps.emplace_back();
  History::Step& step = history.steps.back();
  if (end != nullptr) {
    step.generator = end->generator;
    step.has_ended = true;
    return;
  }
  const TensorUse& tensor = probe->tensor;
  const Value value{&*names_.insert(probe->name).first,
                    probe->part,
                    content_of(*probe, {}),
                    hash_combine(hash_text(to_string(tensor.shape)), static_cast<uint64_t>(probe->part)),
                    tensor.storage,
                    is_all_zero(tensor),
                    tensor.dtype,
                    probe->found,
                    probe->is_compared};
  (value.lasts() && probe->phase != Phase::Update ? step.before : step.after).push_back(value);
  step.begins_anew = step.begins_anew || probe->phase == Phase::Init;
}

const Histories& HistoryWatcher::finish(bool sees_all_values) {
  for (auto& [stream, history] : streams_) {
    if (history.steps.back().has_ended) continue;
    std::ranges::copy_if(history.steps.back().after, std::back_inserter(history.tail.after),
                         is_matched_by_name);
    history.steps.pop_back();
  }
  std::erase_if(streams_, [](const auto& entry) { return entry.second.steps.empty(); });
  if (sees_all_values && !streams_.empty()) carry_over(streams_);
  return streams_;
}

Values unmatched(const Values& own, const Values& other) {
  Values left = own;
  Values others_left = other;
  std::erase_if(left, is_matched_by_name);
  std::erase_if(others_left, is_matched_by_name);
  remove_pairs(left, others_left, &Value::content);
  Values lone = left;
  remove_pairs(lone, others_left, &Value::form);
  std::erase_if(left, [&](const Value& value) {
    return value.lasts() && !value.name->starts_with("optimizer.") && named(lone, *value.name) != nullptr;
  });
  std::ranges::copy_if(own, std::back_inserter(left), [&](const Value& value) {
    if (!is_matched_by_name(value)) return false;
    bool differs = false;
    for (const Value& twin : other) {
      if (*twin.name != *value.name || twin.found != value.found || twin.form != value.form) continue;
      if (twin.content == value.content) return false;
      differs = differs || value.is_compared || twin.is_compared;
    }
    return differs;
  });
  return left;
}

const Value* named(const Values& values, const std::string& name) {
  const auto found = std::ranges::find_if(values, [&](const Value& value) { return *value.name == name; });
  return found != values.end() ? &*found : nullptr;
}

Values Alignment::differing(size_t step) const {
  Values values = unmatched(theirs(step).after, ours(step).after);
  if (values.empty()) values = unmatched(ours(step).after, theirs(step).after);
  // A copy that the next step overwrites, such as that of the best weights, has carried nothing on.
  if (step + 1 < length() && std::ranges::count(values, Found::ByVariable, &Value::found) > 0) {
    const Values next = unmatched(theirs(step + 1).after, ours(step + 1).after);
    std::erase_if(values, [&](const Value& value) {
      return value.found == Found::ByVariable && named(next, *value.name) == nullptr;
    });
  }
  return values;
}

std::optional<size_t> Alignment::first_difference() const {
  const bool end_together = offset + resumed->steps.size() - warm_up == whole->steps.size();
  for (size_t step = 0; step < length() + (end_together ? 1 : 0); ++step) {
    if (!differing(step).empty()) return step;
  }
  return std::nullopt;
}

Alignment align(const Histories& whole, int stream, const History& resumed) {
  Alignment best = best_alignment(whole, stream, resumed, 0);
  // Some programs take a step so that their slots exist, and then load the weights of a later one.
  const auto load =
      std::find_if(resumed.steps.begin() + 1, resumed.steps.end(), std::mem_fn(&History::Step::begins_anew));
  if (best.offset == 0 && load != resumed.steps.end() && best.first_difference()) {
    const Alignment loaded = best_alignment(whole, stream, resumed, load - resumed.steps.begin());
    if (loaded.offset > loaded.warm_up &&
        unmatched(parameters_of(loaded.theirs(0).before), loaded.ours(0).before).empty())
      return loaded;
  }
  // One that is shorter, and starts from the initial weights with other data, has lost its weights.
  if (best.offset == 0 && resumed.steps.size() < best.whole->steps.size() && best.first_difference() == 0) {
    best.offset = best.whole->steps.size() - resumed.steps.size();
  }
  return best;
}

}  // namespace detcheck
