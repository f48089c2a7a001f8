#include "probes/checks/resume/resume.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "probes/checks/determinism/leftovers.h"
#include "probes/checks/resume/history.h"

namespace detcheck {
namespace {

using Value = History::Value;
using Values = History::Values;
using Change = TensorChange::Kind;

// Keras gives the layers of a second model other names, so one that is back at `initial` is told by its
// value.
const Value* counterpart(const Value& value, const Value* initial, const Values& ours,
                         const Values& strangers) {
  const Value* namesake = named(ours, *value.name);
  if (namesake != nullptr || initial == nullptr) return namesake;
  const auto found = std::ranges::find(strangers, initial->content, &Value::content);
  return found != strangers.end() ? &*found : nullptr;
}

// What the resumed run brings to this step, and the uninterrupted one does not.
std::vector<TensorChange> lost_before(const Alignment& pair, size_t step, bool is_probed_at_update) {
  const History::Step& first = pair.whole->steps[0];
  Values theirs = pair.theirs(step).before;
  Values ours = pair.ours(step).before;
  Values initial = first.before;
  // A program's scale is probed after the step that used it.
  const auto add_scale = [&](const Values& after, Values& values) {
    if (const Value* scale = is_probed_at_update ? named(after, std::string(kLossScaleName)) : nullptr)
      values.push_back(*scale);
  };
  add_scale(pair.theirs(step).after, theirs);
  add_scale(pair.ours(step).after, ours);
  add_scale(first.after, initial);

  std::vector<TensorChange> changes;
  std::vector<TensorChange> buffers;
  const Values strangers = unmatched(ours, theirs);
  for (const Value& value : unmatched(theirs, ours)) {
    const Value* was = named(initial, *value.name);
    const Value* now = counterpart(value, was, ours, strangers);
    // A slot that is made at its first update is in neither.
    const bool is_initial = now == nullptr ? was == nullptr : was != nullptr && was->content == now->content;
    const bool is_buffer =
        is_probed_at_update && value.part == Part::State && !value.name->starts_with("optimizer.");
    const bool is_zero = is_probed_at_update && now != nullptr && now->is_zero;
    (is_buffer ? buffers : changes)
        .push_back({*value.name, is_initial ? Change::Initial : Change::Different,
                    is_zero ? "zero here, and not in the uninterrupted run" : ""});
  }
  // A program's forward pass has already changed its buffers, so they may differ as an effect of its data.
  const Values differing = pair.differing(step);
  if (std::ranges::count(differing, Part::Loss, &Value::part) == 0 ||
      std::ranges::count(buffers, Change::Initial, &TensorChange::kind) > 0) {
    changes.insert(changes.end(), buffers.begin(), buffers.end());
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
  finding.site.identity = fmt::format("{}", fmt::join(finding.tensors, ","));
  return finding;
}

struct Judgement {
  std::optional<Finding> finding;
  bool is_direct = false;  // It does not rest on the program repeating.
};

Judgement judge(const Alignment& pair, bool is_probed_at_update) {
  const std::optional<size_t> step = pair.first_difference();
  // Each optimizer restarts in a step of its own, and the later ones are already past the first difference.
  std::vector<TensorChange> lost;
  size_t lost_at = 0;
  bool has_weights = false;
  for (size_t at = 0; at <= step.value_or(pair.length() - 1); ++at) {
    if (!pair.restarts_at(at) && !(is_probed_at_update && at == step)) continue;
    for (const TensorChange& change : lost_before(pair, at, is_probed_at_update)) {
      if (lost.empty()) lost_at = at;
      if (std::ranges::count(lost, change.name, &TensorChange::name) == 0) lost.push_back(change);
    }
    has_weights =
        pair.restarts_at(at) && std::ranges::count(unmatched(pair.theirs(at).before, pair.ours(at).before),
                                                   Part::Parameter, &Value::part) == 0;
  }
  if (!step) {
    if (lost.empty()) return {};
    Finding note = blank_finding(pair, lost_at, lost);
    note.severity = Severity::Note;
    note.cause = "these tensors were not restored, and no later step differs for it";
    return {note, true};
  }

  const Values differing = pair.differing(*step);
  Finding finding = blank_finding(pair, *step, lost);
  finding.seen = fmt::format("step {} differs from the uninterrupted run's, first in `{}`", finding.step,
                             *differing[0].name);
  if (lost.empty()) {
    for (const Value& value : differing) finding.tensors.push_back(*value.name);
    explain_by_symptom(pair, *step, differing, finding);
    finding.site.identity = finding.cause;
    return {finding};
  }
  const int64_t initial = std::ranges::count(lost, Change::Initial, &TensorChange::kind);
  finding.cause = fmt::format("the restart lost {}", counted(std::ssize(lost), "tensor"));
  if (initial > 0)
    finding.cause += fmt::format(", of which {} started again from the initial value", initial);
  finding.fix.advice = "save these tensors, and restore them after the model and the optimizer are built";
  return {finding, has_weights};
}

bool has_restart(const Alignment& pair) {
  for (size_t step = 0; step < pair.length(); ++step) {
    if (pair.restarts_at(step)) return true;
  }
  return pair.offset > 0;
}

class ResumeCheck {
 public:
  ResumeCheck(Target& whole, const CheckOptions& options)
      : launcher_(whole, options), can_(whole.abilities()) {}

  Report run(const std::function<std::unique_ptr<Target>()>& open_resumed) {
    try {
      compare(open_resumed);
    } catch (const NoMoreRuns&) {
      report_.inconclusive = "--max-runs is too low to compare the runs and to show that the first repeats";
    }
    launcher_.complete(report_);
    return report_;
  }

 private:
  // False if the run cannot be used.
  bool record(Target* target, std::string_view purpose, HistoryWatcher& watcher) {
    RunSettings settings = launcher_.settings(ProbeLevel::Gradients);
    settings.probes_all_state = true;
    WatchedRun run = launcher_.start(settings, purpose, target);
    run.add(watcher);
    run.read_all();
    launcher_.count(run);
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
    const Histories& whole = first.finish(can_.sees_all_values);
    Judgement worst;
    bool has_restarted = false;
    bool reaches_end = false;
    for (const auto& [stream, history] : second.finish(can_.sees_all_values)) {
      const Alignment pair =
          !can_.has_stable_names
              ? align(whole, stream, history)
              : Alignment{stream, &whole.at(stream), &history,
                          static_cast<size_t>(history.first_step - whole.at(stream).first_step)};
      has_restarted = has_restarted || has_restart(pair);
      if (!can_.has_stable_names && stream == 0)
        report_.runs[1].first_step = static_cast<int64_t>(pair.offset);
      reaches_end = reaches_end || pair.offset + pair.length() == pair.whole->steps.size();
      const Judgement one = judge(pair, !can_.sees_all_values);
      if (one.finding && (!worst.finding || rank_of(*one.finding) < rank_of(*worst.finding))) worst = one;
    }
    if (worst.finding && (worst.is_direct || repeats(whole, worst.finding->step))) {
      report_.findings.push_back(*worst.finding);
      if (is_error(*worst.finding)) report_.divergence = {worst.finding->step};
    } else if (!worst.finding && !has_restarted) {
      report_.inconclusive =
          "the resumed run trained from step 0 and loaded no state on the way, so no resume was tested";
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
    const bool has_run = launcher_.options().verify && record(nullptr, "the second uninterrupted run", again);
    report_.runs.resize(2);
    if (!has_run || !leftovers_of(outcomes_[0], outcomes_[2]).empty()) {
      report_.inconclusive.clear();
      report_.last_output.clear();
      report_.coverage.not_seen.insert("whether the uninterrupted run repeats by itself");
      return true;
    }
    for (const auto& [stream, history] : again.finish(can_.sees_all_values)) {
      const auto twin = whole.find(stream);
      const std::optional<size_t> step =
          twin != whole.end() ? Alignment{stream, &twin->second, &history}.first_difference() : 0;
      if (!step || history.first_step + static_cast<int64_t>(*step) > until) continue;
      report_.inconclusive = "two uninterrupted runs already differ; `detcheck run` says why";
      return false;
    }
    return true;
  }

  RunLauncher launcher_;
  Abilities can_;
  Report report_;
  std::vector<Outcome> outcomes_;
};

}  // namespace

Report check_resume(Target& whole, const std::function<std::unique_ptr<Target>()>& resumed,
                    const CheckOptions& options) {
  return ResumeCheck(whole, options).run(resumed);
}

}  // namespace detcheck
