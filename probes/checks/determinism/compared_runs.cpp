#include "probes/checks/determinism/compared_runs.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "core/base/interrupt.h"
#include "core/base/text.h"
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
Round round_of_one_run(Runner& runner, WatchedRun& run) {
  NonfiniteWatcher nonfinite;
  run.add(nonfinite);
  runner.atlas().watch(run);
  run.read_all();
  runner.count(run);
  return {.runs = {run.summary()},
          .findings = nonfinite.finish(run),
          .flaw = kInterrupted,
          .last_output = run.outcome().last_output};
}

void append(std::vector<Finding>& findings, const std::vector<Finding>& more) {
  findings.insert(findings.end(), more.begin(), more.end());
}

}  // namespace

bool is_fault(const Culprit& culprit) {
  return culprit.kind != Culprit::Kind::Elsewhere && !culprit.reached.empty();
}

bool Round::passes() const { return flaw.empty() && !divergence && std::ranges::none_of(culprits, is_fault); }

RunSettings replaying(const Runner& runner, const Pins& pins) {
  RunSettings settings = runner.settings(ProbeLevel::Ops, pins);
  settings.replay = true;
  settings.provoke = runner.options().provoke;
  return settings;
}

std::string flaw_of(const WatchedRun& run, const RunSettings& settings) {
  if (std::string failure = run.outcome().failure; !failure.empty()) return failure;
  if (!run.invalid().empty()) return "the run ended at an invalid value";
  const RunSummary summary = run.summary();
  if (settings.probes == ProbeLevel::Ops && settings.ops_from_step > 0 &&
      settings.ops_from_step >= run.first_step() + summary.steps) {
    return fmt::format("no op was probed: the run has {}, and --from-step is {}",
                       counted(summary.steps, "step"), settings.ops_from_step);
  }
  if (settings.probes == ProbeLevel::Ops && run.coverage().ops == 0) return "no op was seen";
  if (summary.steps == 0 || run.coverage().probes == 0) return "no loss, result, parameter or state was seen";
  return "";
}

Round play_round(Runner& runner, const Pins& pins) {
  const bool is_first = pins.empty();
  const std::string_view purpose = is_first ? "comparing" : "verifying the fix";
  RunSettings plain_settings = runner.settings(ProbeLevel::Gradients, pins);
  RunSettings probed_settings = replaying(runner, pins);
  plain_settings.snapshots = probed_settings.snapshots = is_first;
  std::deque<WatchedRun> runs;
  for (int i = 0; i < runner.options().runs; ++i) {
    if (is_first && i > 0 && interrupts() > 0) break;
    runs.push_back(runner.start(i == 1 ? probed_settings : plain_settings, purpose));
    if (is_first) runs.back().keep_if_interrupted();
  }
  if (runs.size() == 1) return round_of_one_run(runner, runs[0]);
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
  RaceWatcher sharing(true);
  if (is_first && runner.target().is_live()) probed.add(sharing);
  Forecast forecast;
  if (is_first) forecast.watch(probed);

  Round round;
  round.divergence = read_in_lockstep(all, is_first ? &runner.atlas() : nullptr);
  round.threads_share = sharing.has_shared();
  round.culprits = variations.culprits();
  try {
    clear_masked(runner, pins, round.culprits);
  } catch (const NoMoreRuns&) {
    if (!is_first) throw;
  }
  round.plain = plain.outcome();
  round.probed = probed.outcome();
  round.plain_history = plain.history();
  round.probed_history = probed.history();
  for (const WatchedRun& run : runs) {
    runner.count(run);
    round.runs.push_back(run.summary());
  }
  const bool suspects_files =
      is_first && !runner.hides_files() && round.plain.failure.empty() &&
      looks_resumed(round, plain.steps_of_all_streams() == probed.steps_of_all_streams());
  for (const WatchedRun* run : {&probed, &plain}) {
    if (round.flaw.empty()) round.flaw = flaw_of(*run, run == &probed ? probed_settings : plain_settings);
    if (round.last_output.empty() && !round.flaw.empty()) round.last_output = run->outcome().last_output;
  }
  for (const WatchedRun& run : runs) {
    if (round.failure.empty()) round.failure = run.outcome().failure;
  }
  if (round.flaw.empty()) round.flaw = round.failure;
  if (!round.probed.failure.empty() && round.flaw == round.probed.failure && round.plain.failure.empty()) {
    round.flaw += ", in the run with per-op probes but not in the one without";
  }
  // A run that failed, or had nothing to compare, has not thereby parted from the others.
  for (const WatchedRun& run : runs) {
    const bool failed = !run.outcome().failure.empty();
    if ((failed || run.coverage().probes == 0) && round.divergence &&
        round.divergence->step >= run.summary().steps)
      round.divergence.reset();
  }
  if (!is_first) return round;

  if (suspects_files) {
    try {
      const RunSettings control = runner.settings(ProbeLevel::Gradients);
      if (runner.history_of(control, "running again with the first run's files") != round.plain_history) {
        if (std::string flaw = test_leftovers(runner, round); !flaw.empty()) {
          round.flaw = std::move(flaw);
        } else {
          return play_round(runner, pins);
        }
      }
    } catch (const NoMoreRuns&) {
      round.flaw =
          "the second run read files that the first wrote, and no run was left to test whether they matter";
    }
  }

  runner.launches().compare(round.plain.launches, round.probed.launches,
                            plain.first_step() + std::min(round.runs[0].steps, round.runs[1].steps));
  round.findings = find_origins(runner, nonfinite[1], probed);
  for (size_t i = 0; i < runs.size(); ++i) {
    const bool found = std::ranges::count(round.findings, Severity::Error, &Finding::severity) > 0;
    if (!found && runs[i].history() != probed.history()) {
      if (auto own = find_origins(runner, nonfinite[i], runs[i]); !own.empty())
        round.findings = std::move(own);
    }
  }
  append(round.findings, probed.invalid().empty() ? plain.invalid() : probed.invalid());
  forecast.add_to(round.findings);
  if (replicas.finding()) round.findings.push_back(*replicas.finding());
  return round;
}

}  // namespace detcheck
