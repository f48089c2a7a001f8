#include <algorithm>

#include "probes/checks/checks.h"
#include "probes/checks/diff.h"
#include "probes/checks/mismatch.h"
#include "probes/checks/nonfinite/origins.h"
#include "probes/checks/search.h"

namespace detcheck {

Report check_run(Target& target, const CheckOptions& options, const Comparison& comparison) {
  Runner runner(target, options);
  Report report;
  try {
    std::optional<Baseline> baseline;
    if (!comparison.baseline.empty()) baseline.emplace(comparison.baseline);
    const Round first = play_round(runner, {});
    report = {.runs = first.runs,
              .findings = first.findings,
              .divergence = first.divergence,
              .inconclusive = first.flaw,
              .last_output = first.last_output};
    Search search(runner, first);
    search.run(report);
    if (first.flaw.empty()) {
      if (comparison.side) compare_sides(runner, *comparison.side, search.working_pins(), report);
      if (comparison.variant != nullptr)
        compare_variant(runner, *comparison.variant, search.working_pins(), report);
      // A run that does not repeat differs from any baseline, for the reasons already given.
      if (baseline && search.working_pins() == Pins()) baseline->compare(runner, report);
    }
  } catch (const OutOfRuns&) {
    report.inconclusive = "--max-runs is too low for this comparison";
  }
  runner.complete(report);
  return report;
}

Report check_nonfinite(Target& target, const CheckOptions& options) {
  Runner runner(target, options);
  RunSettings settings = runner.settings(ProbeLevel::Ops);
  settings.inspect = true;
  NonfiniteWatcher watcher;
  WatchedRun run = runner.start(settings, "watching for NaN and Inf");
  run.add(watcher);
  read_until_settled(run, watcher);
  runner.count(run);

  Report report{.runs = {run.summary()}, .findings = watcher.finish()};
  report.findings.insert(report.findings.end(), run.invalid().begin(), run.invalid().end());
  if (!watcher.is_settled()) report.inconclusive = flaw_of(run, settings);
  if (!report.inconclusive.empty()) report.last_output = run.outcome().last_output;
  report.coverage.not_seen.insert("whether the run repeats: only NaN and Inf were watched");
  runner.complete(report);
  return report;
}

}  // namespace detcheck
