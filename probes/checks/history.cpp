#include "probes/checks/history.h"

#include "core/hash.h"

namespace detcheck {

void HistoryWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const bool is_probe = event.kind == Event::Kind::Probe && !event.is_abandoned_loss();
  if (!is_probe && event.kind != Event::Kind::StepEnd) return;
  History& history = streams_.try_emplace(event.stream, History{event.step}).first->second;
  if (history.steps.empty() || history.steps.back().has_ended) history.steps.emplace_back();
  History::Step& step = history.steps.back();
  if (!is_probe) {
    step.generator = event.generator;
    step.has_ended = true;
    return;
  }
  const uint64_t content =
      hash_combine(content_of(event.reads[0]) + event.arguments, static_cast<uint64_t>(event.part));
  (event.phase == Phase::Init ? step.before : step.after)
      .push_back({&*names_.insert(event.text).first, event.part, content});
}

const std::map<int, History>& HistoryWatcher::finish() {
  for (auto& [stream, history] : streams_) {
    if (!history.steps.back().has_ended) history.steps.pop_back();
  }
  std::erase_if(streams_, [](const auto& entry) { return entry.second.steps.empty(); });
  return streams_;
}

std::vector<History::Value> unmatched(const std::vector<History::Value>& own,
                                      const std::vector<History::Value>& other) {
  // Of several equal values, such as zeros, the one left over should be the one whose name is missing.
  std::multiset<std::pair<uint64_t, std::string_view>> free;
  for (const History::Value& value : other) free.emplace(value.content, *value.name);
  std::vector<History::Value> left = own;
  for (const bool by_name : {true, false}) {
    std::erase_if(left, [&](const History::Value& value) {
      const auto match =
          by_name ? free.find({value.content, *value.name}) : free.lower_bound({value.content, ""});
      if (match == free.end() || match->first != value.content) return false;
      free.erase(match);
      return true;
    });
  }
  return left;
}

}  // namespace detcheck
