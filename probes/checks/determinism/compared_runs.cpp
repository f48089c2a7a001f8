#include "probes/checks/determinism/compared_runs.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "core/base/interrupt.h"
#include "probes/checks/determinism/early_findings.h"
#include "probes/checks/determinism/leftovers.h"
#include "probes/checks/determinism/masking.h"
#include "probes/checks/determinism/variations.h"
#include "probes/checks/nonfinite/origins.h"
#include "probes/checks/reading/lockstep.h"
#include "probes/checks/warnings/early_warnings.h"
#include "probes/checks/workers/races.h"
#include "probes/checks/workers/replicas.h"

namespace detcheck {
namespace {

// All that can be said of a program that was interrupted before its second run.
ComparedRuns only_first_run(RunLauncher& launcher, WatchedRun& run) {
  NonfiniteWatcher nonfinite;
  run.add(nonfinite);
  launcher.figures().watch(run);
  run.read_all();
  launcher.count(run);
  return {.runs = {run.summary()},
          .findings = nonfinite.finish(run),
          .flaw = kInterrupted,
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
    if (is_first && i > 0 && interrupts() > 0) break;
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
  if (replicas.finding()) compared.findings.push_back(*replicas.finding());
  return compared;
}

}  // namespace detcheck
