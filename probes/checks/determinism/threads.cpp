#include "probes/checks/determinism/threads.h"

#include <algorithm>

#include "probes/checks/workers/races.h"

namespace detcheck {
namespace {

// The workers' order explains neither an op that varies, nor what the main thread drew or read at the start.
std::vector<Finding> other_sources(RunLauncher& launcher, const ComparedRuns& compared) {
  using Kind = Culprit::Kind;
  RunSettings settings = launcher.settings(ProbeLevel::Ops);
  settings.ops_from_step = 0;
  std::vector<Finding> findings;
  for (const Culprit& culprit : launcher.pair(settings, settings).culprits) {
    const bool is_unseeded =
        culprit.kind == Kind::Draw && compared.plain.unseeded.contains(culprit.site->pin);
    const bool is_brought_in = culprit.kind == Kind::Data || culprit.kind == Kind::Allocation;
    const bool is_replayed = std::ranges::count(compared.culprits, culprit.key(), &Culprit::key) > 0;
    if (!is_fault(culprit)) continue;
    if (is_unseeded || (is_brought_in && culprit.stream == 0 && culprit.step == 0) ||
        (culprit.kind == Kind::Result && !is_replayed)) {
      findings.push_back(advised_finding_of(culprit));
    }
  }
  return findings;
}

}  // namespace

bool check_threads(RunLauncher& launcher, const ComparedRuns& compared, Report& report) {
  RunSettings settings = launcher.settings(ProbeLevel::Ops);
  settings.inspect = true;  // Only then do the events of different streams keep their order.
  RaceWatcher watcher(RaceWatcher::Between::Threads);
  WatchedRun run = launcher.start(settings, "looking for races");
  run.add(watcher);
  run.read_all();
  launcher.count(run);
  report.coverage.not_seen.insert("the orders of threads that did not come up in these runs");
  if (const std::vector<Finding> races = watcher.findings(); !races.empty()) {
    report.findings.insert(report.findings.begin(), races.begin(), races.end());
    return true;
  }
  if (report.inconclusive.empty()) report.inconclusive = flaw_of(run, settings);
  if (!compared.divergence || !report.inconclusive.empty()) return false;
  if (watcher.stale().empty() || !run.outcome().has_asynchronous_threads) return false;

  report.findings.push_back(
      stale_note(watcher.stale(), compared.divergence->step, "different values in two runs"));
  const std::vector<Finding> others = other_sources(launcher, compared);
  report.findings.insert(report.findings.end(), others.begin(), others.end());
  if (!compared.plain.unseeded.empty()) {
    report.inconclusive = "the workers' order would hide what an unseeded generator does; " +
                          compared.plain.unseeded.begin()->advice;
  }
  report.coverage.not_seen.insert("whether the workers' data repeats: their order already makes runs differ");
  return true;
}

}  // namespace detcheck
