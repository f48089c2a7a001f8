#include "probes/checks/determinism/compared_runs.h"

#include <algorithm>
#include <deque>

#include "core/base/error.h"
#include "probes/checks/determinism/leftovers.h"
#include "probes/checks/determinism/recomputation.h"
#include "probes/checks/determinism/variations.h"
#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/reading/ranks.h"
#include "probes/checks/reading/watched_run.h"
#include "probes/checks/warnings/early_warnings.h"
#include "probes/checks/workers/drift.h"
#include "probes/checks/workers/races.h"
#include "probes/checks/workers/replicas.h"

namespace detcheck {
namespace {

constexpr std::string_view kPurpose = "testing what a difference reaches";

constexpr int kOtherOrders = 24;

// Runs the model with some ops' results moved, and sees whether any probe of any step changes.
class Experiment {
 public:
  Experiment(RunLauncher& launcher, RunSettings steady) : launcher_(launcher), steady_(std::move(steady)) {}

  bool is_absorbed(const std::vector<const Culprit*>& culprits) {
    bool is_harmless = changes_nothing(culprits, Perturbation::To::Highest) &&
                       changes_nothing(culprits, Perturbation::To::Lowest);
    for (int order = 0; is_harmless && order < kOtherOrders; ++order)
      is_harmless = changes_nothing(culprits, Perturbation::To::OtherOrder, order);
    return is_harmless;
  }

  bool is_cut_off(const std::vector<const Culprit*>& culprits) {
    return changes_nothing(culprits, Perturbation::To::FarUp) &&
           changes_nothing(culprits, Perturbation::To::FarDown) &&
           changes_nothing(culprits, Perturbation::To::OtherOrder);
  }

 private:
  bool changes_nothing(const std::vector<const Culprit*>& culprits, Perturbation::To to, int order = 0) {
    RunSettings settings = steady_;
    settings.perturbation = {.to = to, .order = order};
    for (const Culprit* culprit : culprits)
      settings.perturbation.ops.emplace(culprit->site->node, culprit->site->phase);
    // The steady run is read only as far as some perturbed one has agreed with it.
    if (!still_) still_.emplace(launcher_.start(steady_, kPurpose));
    WatchedRun perturbed = launcher_.start(settings, kPurpose);
    for (size_t step = 0; perturbed.read_step(); ++step) {
      if (step == still_->history().size() && !still_->read_step()) return false;
      if (perturbed.history()[step] != still_->history()[step]) return false;
    }
    // The first orders are those in which the op was seen to vary.
    const bool has_moved = perturbed.outcome().perturbed > 0 || order > 0;
    return has_moved && perturbed.history().size() == still_->history().size() && !still_->read_step();
  }

  RunLauncher& launcher_;
  RunSettings steady_;
  std::optional<WatchedRun> still_;
};

// Replays follow whole tensors, so they take a result for harmful even if the model slices off, or never
// selects, every element of it that varies, or if a later op absorbs the difference.
// This finds such culprits by experiment, and marks them.
void clear_masked(RunLauncher& launcher, const Pins& pins, std::vector<Culprit>& culprits) {
  if (!launcher.abilities().reorders || !launcher.options().verify || launcher.options().max_runs) return;
  RunSettings steady = launcher.settings(ProbeLevel::Gradients, pins);
  steady.entropy = 0;
  steady.list_launches = false;
  for (const Culprit& culprit : culprits) steady.pins.insert(culprit.site->pin);

  Experiment experiment(launcher, steady);
  std::vector<const Culprit*> harmless;
  std::set<const Culprit*> absorbed;
  for (const Culprit& culprit : culprits) {
    const bool can_perturb =
        culprit.kind == Culprit::Kind::Result && is_float(culprit.variation->difference.dtype);
    if (!is_fault(culprit) || !can_perturb) continue;
    if (!experiment.is_cut_off({&culprit})) {
      if (!experiment.is_absorbed({&culprit})) continue;
      absorbed.insert(&culprit);
    }
    harmless.push_back(&culprit);
  }
  // Each of two zeros hides the other in a product.
  const bool are_cut_off = absorbed.empty() && (harmless.size() < 2 || experiment.is_cut_off(harmless));
  if (!are_cut_off && harmless.size() > 1 && !experiment.is_absorbed(harmless)) return;
  for (Culprit& culprit : culprits) {
    if (std::ranges::count(harmless, &culprit) == 0) continue;
    culprit.is_absorbed = absorbed.empty() ? !are_cut_off : absorbed.contains(&culprit);
    culprit.reached.clear();
  }
}

// All that can be said of a program that gets no second run.
ComparedRuns only_first_run(RunLauncher& launcher, WatchedRun& run) {
  NonfiniteWatcher nonfinite;
  run.add(nonfinite);
  launcher.figures().watch(run);
  run.read_all();
  launcher.count(run);
  return {.runs = {run.summary()},
          .findings = nonfinite.finish(run),
          .flaw = interrupts() > 0           ? std::string(kInterrupted)
                  : run.outcome().is_refused ? run.outcome().failure
                                             : flaw_of(run.outcome().ranks),
          .last_output = run.outcome().last_output};
}

void append(std::vector<Finding>& findings, const std::vector<Finding>& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

}  // namespace

bool ComparedRuns::passes() const {
  return flaw.empty() && !divergence && std::ranges::none_of(culprits, is_fault);
}

RunSettings replaying(const RunLauncher& launcher, const Pins& pins) {
  RunSettings settings = launcher.settings(ProbeLevel::Ops, pins);
  settings.replay = true;
  settings.provoke = launcher.options().provoke;
  return settings;
}

ComparedRuns make_compared_runs(RunLauncher& launcher, const Pins& pins) {
  const bool is_first = pins.empty();
  const std::string_view purpose = is_first ? "comparing" : "verifying the fix";
  RunSettings plain_settings = launcher.settings(ProbeLevel::Gradients, pins);
  RunSettings probed_settings = replaying(launcher, pins);
  for (RunSettings* settings : {&plain_settings, &probed_settings}) {
    settings->snapshots = is_first && launcher.abilities().rewinds;
    if (is_first) *settings = with_early_findings(*settings, launcher.options());
  }
  std::deque<WatchedRun> runs;
  for (int i = 0; i < launcher.options().runs; ++i) {
    if (is_first && i > 0 && (interrupts() > 0 || launcher.is_futile())) break;
    runs.push_back(launcher.start(i == 1 ? probed_settings : plain_settings, purpose));
    if (is_first) runs.back().keep_if_interrupted();
  }
  if (runs.size() == 1) return only_first_run(launcher, runs[0]);
  WatchedRun& plain = runs[0];
  WatchedRun& probed = runs[1];

  VariationWatcher variations;
  ReplicaWatcher replicas;
  std::vector<NonfiniteWatcher> nonfinite(runs.size());
  std::vector<WatchedRun*> all;
  for (WatchedRun& run : runs) {
    if (is_first) run.add(nonfinite[all.size()]);
    all.push_back(&run);
  }
  probed.add(variations);
  plain.add(replicas);
  RaceWatcher sharing(RaceWatcher::Between::Threads);
  if (is_first && !launcher.abilities().has_workers) probed.add(sharing);
  DriftWatcher drift;
  RecomputationWatcher recomputation;
  if (is_first && !launcher.abilities().sees_all_values) {
    probed.add(drift);
    probed.add(recomputation);
  }
  EarlyWarnings early_warnings;
  if (is_first) early_warnings.watch(probed);

  ComparedRuns compared;
  compared.divergence = read_in_lockstep(all, is_first ? &launcher.figures() : nullptr);
  compared.threads_share = sharing.has_shared();
  compared.culprits = variations.culprits();
  try {
    clear_masked(launcher, pins, compared.culprits);
  } catch (const NoMoreRuns&) {
    if (!is_first) throw;
  }
  compared.plain = plain.outcome();
  compared.probed = probed.outcome();
  compared.probed_events = probed.reread();
  compared.plain_history = plain.history();
  compared.probed_history = probed.history();
  for (const WatchedRun& run : runs) {
    launcher.count(run);
    compared.runs.push_back(run.summary());
  }
  const bool suspects_files =
      is_first && !launcher.hides_files() && compared.plain.failure.empty() &&
      looks_resumed(compared, plain.steps_of_all_streams() == probed.steps_of_all_streams());
  for (const WatchedRun* run : {&probed, &plain}) {
    if (compared.flaw.empty())
      compared.flaw = flaw_of(*run, run == &probed ? probed_settings : plain_settings);
    if (compared.last_output.empty() && !compared.flaw.empty())
      compared.last_output = run->outcome().last_output;
  }
  for (const WatchedRun& run : runs) {
    if (compared.failure.empty()) compared.failure = run.outcome().failure;
  }
  if (compared.flaw.empty()) compared.flaw = compared.failure;
  if (!compared.probed.failure.empty() && compared.flaw == compared.probed.failure &&
      compared.plain.failure.empty()) {
    compared.flaw += ", in the run with per-op probes but not in the one without";
  }
  // A run that failed, or had nothing to compare, has not thereby parted from the others.
  for (const WatchedRun& run : runs) {
    const bool failed = !run.outcome().failure.empty();
    if ((failed || run.coverage().probes == 0) && compared.divergence &&
        compared.divergence->step >= run.summary().steps)
      compared.divergence.reset();
  }
  if (!is_first) return compared;

  if (suspects_files) {
    try {
      const RunSettings control = launcher.settings(ProbeLevel::Gradients);
      if (launcher.history_of(control, "running again with the first run's files") !=
          compared.plain_history) {
        if (std::string flaw = test_leftovers(launcher, compared); !flaw.empty()) {
          compared.flaw = std::move(flaw);
        } else {
          return make_compared_runs(launcher, pins);
        }
      }
    } catch (const NoMoreRuns&) {
      compared.flaw =
          "the second run read files that the first wrote, and no run was left to test whether they matter";
    }
  }

  launcher.launches().compare(compared.plain.launches, compared.probed.launches,
                              plain.first_step() + std::min(compared.runs[0].steps, compared.runs[1].steps));
  compared.findings = find_origins(launcher, nonfinite[1], probed);
  for (size_t i = 0; i < runs.size(); ++i) {
    const bool found = std::ranges::count(compared.findings, Severity::Error, &Finding::severity) > 0;
    if (!found && runs[i].history() != probed.history()) {
      if (auto own = find_origins(launcher, nonfinite[i], runs[i]); !own.empty())
        compared.findings = std::move(own);
    }
  }
  append(compared.findings, probed.invalid().empty() ? plain.invalid() : probed.invalid());
  early_warnings.add_to(compared.findings);
  append(compared.findings, recomputation.findings());
  append(compared.findings, drift.finish());
  if (const std::optional<Finding> parted = replicas.finish())
    drift.add_line(compared.findings.emplace_back(*parted));
  return compared;
}

}  // namespace detcheck
