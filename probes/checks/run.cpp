#include <algorithm>

#include "probes/checks/checks.h"
#include "probes/checks/compare/diff.h"
#include "probes/checks/compare/eager_form.h"
#include "probes/checks/compare/mismatch.h"
#include "probes/checks/determinism/inputs.h"
#include "probes/checks/determinism/recomputation.h"
#include "probes/checks/determinism/search.h"
#include "probes/checks/determinism/threads.h"
#include "probes/checks/determinism/variations.h"
#include "probes/checks/figures/figure_collector.h"
#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/reading/reproducers.h"
#include "probes/checks/warnings/early_warnings.h"
#include "probes/checks/workers/races.h"

namespace detcheck {

Report check_run(Target& target, const CheckOptions& options, const Comparison& comparison) {
  RunLauncher launcher(target, options, std::make_unique<FigureCollector>());
  Report report;
  try {
    std::optional<Baseline> baseline;
    if (!comparison.baseline.empty()) baseline.emplace(comparison.baseline);
    const ComparedRuns first = make_compared_runs(launcher, {});
    launcher.announce(first.findings);
    report = {.runs = first.runs,
              .findings = first.findings,
              .divergence = first.divergence,
              .inconclusive = first.flaw,
              .last_output = first.last_output};
    for (const Pin& pin : first.divergence ? Pins() : first.plain.unseeded) {
      report.coverage.not_seen.insert(other_draws_of(pin));
    }
    Search search(launcher, first, first.threads_share && check_threads(launcher, first, report));
    search.run(report);
    if (first.flaw.empty()) {
      if (const auto pins = search.working_pins(); pins && options.provoke)
        check_order_of_inputs(launcher, first, *pins, report);
      if (comparison.eager_forms) compare_with_eager_forms(launcher, report);
      if (comparison.side) compare_sides(launcher, *comparison.side, search.working_pins(), report);
      if (comparison.variant != nullptr)
        compare_variant(launcher, *comparison.variant, search.working_pins(), report);
      // A run that does not repeat differs from any baseline, for the reasons already given.
      if (baseline && search.working_pins() == Pins()) baseline->compare(launcher, report);
    }
  } catch (const NoMoreRuns&) {
    report.inconclusive = "--max-runs is too low for this comparison";
  }
  launcher.complete(report);
  return report;
}

Report check_once(Target& target, const CheckOptions& options, bool replay) {
  RunLauncher launcher(target, options, std::make_unique<FigureCollector>());
  const Abilities can = target.abilities();
  // A model can be wound back to the step that went wrong, so only from there on need its ops be probed.
  const bool winds_back = !replay && can.rewinds && can.probes_show_every_nan && options.max_runs != 1;
  RunSettings settings = replay ? replaying(launcher, {})
                                : launcher.settings(winds_back ? ProbeLevel::Gradients : ProbeLevel::Ops);
  settings.inspect = !winds_back;
  settings.snapshots = can.rewinds;
  EarlyWarnings early_warnings;
  NonfiniteWatcher watcher;
  VariationWatcher variations;
  WatchedRun run = launcher.start(settings, replay ? "replaying each op" : "watching for NaN and Inf");
  run.keep_if_interrupted();
  run.add(watcher);
  launcher.figures().watch(run);
  RaceWatcher races(RaceWatcher::Between::Threads);
  if (!can.has_workers) run.add(races);
  if (replay) run.add(variations);
  RecomputationWatcher recomputation;
  if (replay && !can.sees_all_values) run.add(recomputation);
  std::optional<BirthSaver> births;
  if (can.writes_op_reproducers && options.writes_reproducers) run.add(births.emplace());
  early_warnings.watch(run);
  read_until_settled(run, watcher);
  if (replay) run.read_all();
  launcher.count(run);

  Report report{.runs = {run.summary()},
                .findings = winds_back ? find_origins(launcher, watcher, run) : watcher.finish(run)};
  if (births) births->attach(report.findings, options.out);
  early_warnings.add_to(report.findings);
  std::ranges::copy(recomputation.findings(), std::back_inserter(report.findings));
  std::ranges::copy(races.findings(), std::inserter(report.findings, report.findings.begin()));
  report.findings.insert(report.findings.end(), run.invalid().begin(), run.invalid().end());
  std::ranges::transform(variations.culprits(), std::back_inserter(report.findings), advised_finding_of);
  if (!watcher.is_settled()) report.inconclusive = flaw_of(run, settings);
  if (!report.inconclusive.empty()) report.last_output = run.outcome().last_output;
  if (target.model_file() != nullptr && target.model_file()->interleaving())
    report.coverage.not_seen.insert("races, and the NaNs that they cause: only one schedule was run");
  report.coverage.not_seen.insert(replay ? "whether seeds, data and control flow repeat: it ran only once"
                                         : "whether the run repeats: only NaN and Inf were watched");
  launcher.complete(report);
  return report;
}

}  // namespace detcheck
