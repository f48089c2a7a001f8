#include "probes/checks/resume.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.h"
#include "probes/checks/history.h"
#include "probes/checks/round.h"

namespace detcheck {
namespace {

using Values = std::vector<History::Value>;
using Histories = std::map<int, History>;
using Change = TensorChange::Kind;

bool lasts(const History::Value& value) { return value.part == Part::Parameter || value.part == Part::State; }

bool differ(const Values& a, const Values& b) { return a.size() != b.size() || !unmatched(a, b).empty(); }

const History::Value* named(const Values& values, const std::string& name) {
  const auto found =
      std::ranges::find_if(values, [&](const History::Value& value) { return *value.name == name; });
  return found != values.end() ? &*found : nullptr;
}

// A resumed stream beside the uninterrupted one, whose step `offset` is its first.
struct Alignment {
  int stream = 0;
  const History* whole = nullptr;
  const History* resumed = nullptr;
  size_t offset = 0;

  size_t length() const { return std::min(resumed->steps.size(), whole->steps.size() - offset); }
  const History::Step& theirs(size_t step) const { return whole->steps[offset + step]; }
  const History::Step& ours(size_t step) const { return resumed->steps[step]; }
  // What the uninterrupted run had when this step began.
  const Values& given(size_t step) const {
    return offset + step == 0 ? whole->steps[0].before : whole->steps[offset + step - 1].after;
  }
  std::optional<size_t> first_difference() const {
    for (size_t step = 0; step < length(); ++step) {
      if (differ(theirs(step).after, ours(step).after)) return step;
    }
    return std::nullopt;
  }
  // The latest step up to this one at which training began anew.
  std::optional<size_t> restart(size_t step) const {
    while (step > 0 && ours(step).before.empty()) --step;
    return offset + step > 0 ? std::optional(step) : std::nullopt;
  }
};

// By the values that it starts from; then, as skipped steps leave the same ones, by its first step; then by
// its end.
Alignment align(const Histories& whole, int stream, const History& resumed) {
  Alignment best;
  std::optional<std::tuple<size_t, size_t, bool, int64_t>> best_score;
  const auto shared = [](const Values& a, const Values& b) { return a.size() - unmatched(a, b).size(); };
  for (const auto& [number, history] : whole) {
    for (size_t offset = 0; offset < history.steps.size(); ++offset) {
      const Alignment one{stream, &history, &resumed, offset};
      const std::tuple score{
          shared(one.given(0), one.ours(0).before), shared(one.theirs(0).after, one.ours(0).after),
          number == stream,
          -std::abs(std::ssize(history.steps) - std::ssize(resumed.steps) - static_cast<int64_t>(offset))};
      if (best_score && score <= *best_score) continue;
      best_score = score;
      best = one;
    }
  }
  // One that is shorter, and starts from the initial weights with other data, has lost its weights.
  if (best.offset == 0 && resumed.steps.size() < best.whole->steps.size() && best.first_difference() == 0) {
    best.offset = best.whole->steps.size() - resumed.steps.size();
  }
  return best;
}

// A program is probed at its first update, when the forward pass has already changed its buffers.
bool is_seen_at_restart(const History::Value& value, bool live) {
  const bool is_slot = value.name->starts_with("optimizer.") && *value.name != kLossScaleName;
  return lasts(value) && (!live || value.part == Part::Parameter || is_slot);
}

std::vector<TensorChange> lost_at_restart(const Alignment& pair, size_t step, const Histories& whole,
                                          bool live) {
  const Values& restored = pair.ours(step).before;
  Values lost = unmatched(pair.given(step), restored);
  // Asynchronous workers end a step one after another, and the last leaves what is saved.
  for (const auto& [stream, history] : whole) {
    if (live || pair.offset == 0) break;
    const Values& left = history.steps[pair.offset - 1].after;
    std::erase_if(lost, [&](const History::Value& value) {
      const History::Value* now = named(restored, *value.name);
      return now != nullptr && unmatched({*now}, left).empty();
    });
  }
  std::vector<TensorChange> changes;
  for (const History::Value& value : lost) {
    if (!is_seen_at_restart(value, live)) continue;
    const History::Value* now = named(restored, *value.name);
    const History::Value* initial = named(pair.whole->steps[0].before, *value.name);
    // A slot that is made at its first update is in neither.
    const bool is_initial =
        now == nullptr ? initial == nullptr : initial != nullptr && initial->content == now->content;
    changes.push_back({*value.name, is_initial ? Change::Initial : Change::Different});
  }
  return changes;
}

// The loss scale that a step used, and buffers that did not change its loss, cannot be effects of that step.
std::vector<TensorChange> lost_unseen(const Alignment& pair, size_t step, const Values& differing) {
  const bool same_loss = std::ranges::count(differing, Part::Loss, &History::Value::part) == 0;
  std::vector<TensorChange> changes;
  for (const History::Value& value : differing) {
    const bool is_scale = *value.name == kLossScaleName;
    if (!lasts(value) || is_seen_at_restart(value, true) || !(is_scale || same_loss)) continue;
    const History::Value* now = named(pair.ours(step).after, *value.name);
    const bool is_initial =
        is_scale && now != nullptr && unmatched({*now}, pair.whole->steps[0].after).empty();
    changes.push_back({*value.name, is_initial ? Change::Initial : Change::Different});
  }
  return changes;
}

// Where no tensor was lost, the first thing that differs says what else was.
void explain_by_symptom(const Alignment& pair, size_t step, const Values& differing, Finding& finding) {
  const auto has = [&](Part part) { return std::ranges::count(differing, part, &History::Value::part) > 0; };
  if (!has(Part::Loss) && !has(Part::Gradient) && !has(Part::Result)) {
    finding.cause = "the same gradients give another update, so the optimizer's settings or state differ";
    finding.fix.advice = "save and restore the learning-rate scheduler and the optimizer";
  } else if (pair.theirs(step).generator != pair.ours(step).generator) {
    finding.cause = "the random generator is in another state, so draws such as dropout and shuffling differ";
    finding.fix.advice = "save the generators' states and the place in the data, and restore them last";
  } else {
    finding.cause = "the same weights give another loss or gradient, so the data, a buffer or a mode differs";
    finding.fix.advice =
        "save and restore the place in the data and every buffer, and check the training mode";
  }
}

Finding blank_finding(const Alignment& pair, size_t step, const std::vector<TensorChange>& changes) {
  Finding finding{.kind = FindingKind::Resume,
                  .site = {.node = "the checkpoint", .phase = Phase::Init},
                  .step = pair.whole->first_step + static_cast<int64_t>(pair.offset + step),
                  .stream = pair.stream,
                  .changes = changes};
  for (const TensorChange& change : changes) finding.tensors.push_back(change.name);
  return finding;
}

struct Judgement {
  std::optional<Finding> finding;
  bool is_direct = false;  // It does not rest on the program repeating.
};

Judgement judge(const Alignment& pair, const Histories& whole, bool live) {
  const std::optional<size_t> step = pair.first_difference();
  const std::optional<size_t> restart = pair.restart(step.value_or(pair.length() - 1));
  std::vector<TensorChange> lost;
  if (restart) lost = lost_at_restart(pair, *restart, whole, live);
  if (!step) {
    if (lost.empty()) return {};
    Finding note = blank_finding(pair, *restart, lost);
    note.severity = Severity::Note;
    note.cause = "these tensors were not restored, and no later step differs for it";
    return {note, true};
  }

  Values differing = unmatched(pair.theirs(*step).after, pair.ours(*step).after);
  if (differing.empty()) differing = unmatched(pair.ours(*step).after, pair.theirs(*step).after);
  const bool is_direct =
      !lost.empty() &&
      std::ranges::none_of(unmatched(pair.given(*restart), pair.ours(*restart).before),
                           [](const History::Value& value) { return value.part == Part::Parameter; });
  if (live) std::ranges::move(lost_unseen(pair, *step, differing), std::back_inserter(lost));
  Finding finding = blank_finding(pair, *step, lost);
  finding.seen = fmt::format("step {} differs from the uninterrupted run's, first in `{}`", finding.step,
                             *differing[0].name);
  if (lost.empty()) {
    for (const History::Value& value : differing) finding.tensors.push_back(*value.name);
    explain_by_symptom(pair, *step, differing, finding);
    return {finding};
  }
  const int64_t initial = std::ranges::count(lost, Change::Initial, &TensorChange::kind);
  finding.cause =
      fmt::format("{} did not come back as {} left{}", counted(std::ssize(lost), "tensor"),
                  lost.size() == 1 ? "it was" : "they were",
                  initial == 0 ? ""
                               : fmt::format("; {} back at the initial value",
                                             initial == 1 ? "1 is" : fmt::format("{} are", initial)));
  finding.fix.advice = "save these tensors, and restore them after the model and the optimizer are built";
  return {finding, is_direct};
}

class ResumeCheck {
 public:
  ResumeCheck(Target& whole, const CheckOptions& options) : runner_(whole, options), live_(whole.is_live()) {}

  Report run(const std::function<std::unique_ptr<Target>()>& open_resumed) {
    try {
      compare(open_resumed);
    } catch (const OutOfRuns&) {
      report_.inconclusive = "--max-runs is too low to compare the runs and to show that the first repeats";
    }
    runner_.complete(report_);
    return report_;
  }

 private:
  // False if the run cannot be used.
  bool record(Target* target, std::string_view purpose, HistoryWatcher& watcher) {
    const RunSettings settings = runner_.settings(ProbeLevel::Gradients);
    WatchedRun run = runner_.start(settings, purpose, target);
    run.add(watcher);
    run.read_all();
    runner_.count(run);
    report_.runs.push_back(run.summary());
    outcomes_.push_back(run.outcome());
    report_.findings.insert(report_.findings.end(), run.invalid().begin(), run.invalid().end());
    if (const std::string flaw = flaw_of(run, settings); !flaw.empty()) {
      report_.inconclusive = fmt::format("in {}, {}", purpose, flaw);
      report_.last_output = run.outcome().last_output;
    }
    return report_.inconclusive.empty();
  }

  void compare(const std::function<std::unique_ptr<Target>()>& open_resumed) {
    HistoryWatcher first;
    HistoryWatcher second;
    if (!record(nullptr, "the uninterrupted run", first) ||
        !record(open_resumed().get(), "the resumed run", second))
      return;
    const Histories& whole = first.finish();
    Judgement worst;
    bool has_restarted = false;
    bool reaches_end = false;
    for (const auto& [stream, history] : second.finish()) {
      const Alignment pair =
          live_ ? align(whole, stream, history)
                : Alignment{stream, &whole.at(stream), &history,
                            static_cast<size_t>(history.first_step - whole.at(stream).first_step)};
      has_restarted = has_restarted || pair.restart(pair.length() - 1);
      reaches_end = reaches_end || pair.offset + pair.length() == pair.whole->steps.size();
      const Judgement one = judge(pair, whole, live_);
      if (one.finding && (!worst.finding || rank_of(*one.finding) < rank_of(*worst.finding))) worst = one;
    }
    if (worst.finding && (worst.is_direct || repeats(whole, worst.finding->step))) {
      report_.findings.push_back(*worst.finding);
      if (is_error(*worst.finding)) report_.divergence = {worst.finding->step};
    } else if (!worst.finding && !has_restarted) {
      if (!reaches_end)
        report_.inconclusive = "the resumed run began at step 0 and ended early, so it did not resume";
      report_.coverage.not_seen.insert(
          "a restart: the resumed run began at step 0, and built no new optimizer on the way");
    } else if (!reaches_end) {
      report_.coverage.not_seen.insert(
          "the last steps of the uninterrupted run, which the resumed one did not make");
    }
  }

  static std::pair<Severity, int64_t> rank_of(const Finding& finding) {
    return {finding.severity, finding.step};
  }

  // The control: a run that differs from itself would differ from any resumed one.
  bool repeats(const Histories& whole, int64_t until) {
    HistoryWatcher again;
    const bool has_run = runner_.options().verify && record(nullptr, "the second uninterrupted run", again);
    report_.runs.resize(2);
    if (!has_run || !handed_over(outcomes_[0], outcomes_[2]).empty()) {
      report_.inconclusive.clear();
      report_.last_output.clear();
      report_.coverage.not_seen.insert("whether the uninterrupted run repeats by itself");
      return true;
    }
    for (const auto& [stream, history] : again.finish()) {
      const auto twin = whole.find(stream);
      const std::optional<size_t> step =
          twin != whole.end() ? Alignment{stream, &twin->second, &history}.first_difference() : 0;
      if (!step || history.first_step + static_cast<int64_t>(*step) > until) continue;
      report_.inconclusive = "two uninterrupted runs already differ; `detcheck run` says why";
      return false;
    }
    return true;
  }

  Runner runner_;
  bool live_;
  Report report_;
  std::vector<Outcome> outcomes_;
};

}  // namespace

Report check_resume(Target& whole, const std::function<std::unique_ptr<Target>()>& resumed,
                    const CheckOptions& options) {
  return ResumeCheck(whole, options).run(resumed);
}

}  // namespace detcheck
