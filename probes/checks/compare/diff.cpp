#include "probes/checks/compare/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/base/text.h"
#include "probes/checks/compare/mismatch.h"
#include "probes/checks/figures/figure_collector.h"
#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/reading/ranks.h"
#include "probes/checks/workers/replicas.h"
#include "probes/trace/trace_folder.h"

namespace detcheck {
namespace {

constexpr std::array<std::string_view, 3> kLevelNames = {"none", "gradients", "ops"};

std::string variable(const Outcome& outcome, const std::string& name) {
  const auto found = outcome.environment.find(name);
  return found != outcome.environment.end() ? found->second : "";
}

constexpr const char* kSavedTensors = "saved tensors";

bool has_only_boundary(const WatchedRun& trace) { return variable(trace.outcome(), kSavedTensors).empty(); }

ProbeLevel level_of(const Outcome& outcome) {
  const auto* found = std::ranges::find(kLevelNames, variable(outcome, "probe"));
  return found != kLevelNames.end() ? static_cast<ProbeLevel>(found - kLevelNames.begin()) : ProbeLevel::Ops;
}

std::vector<EnvironmentDifference> differences_of(Outcome first, Outcome second) {
  std::set<std::string> names;
  for (Outcome* outcome : {&first, &second}) {
    outcome->environment.insert({{"device", outcome->device},
                                 {"kernels", outcome->kernels},
                                 {"isa", outcome->isa},
                                 {"threads", std::to_string(outcome->threads)}});
    for (const auto& [name, value] : outcome->environment) names.insert(name);
  }
  std::vector<EnvironmentDifference> differences;
  for (const std::string& name : names) {
    if (variable(first, name) != variable(second, name)) {
      differences.push_back({name, variable(first, name), variable(second, name)});
    }
  }
  return differences;
}

// Why agreement would not make the two runs the same.
std::string flaw_of_pair(const WatchedRun& first, const WatchedRun& second) {
  for (const WatchedRun* run : {&first, &second}) {
    const std::string_view which = run == &first ? "first" : "second";
    for (const std::string& flaw :
         {run->outcome().failure, run->outcome().unfinished, flaw_of(run->outcome().ranks)}) {
      if (!flaw.empty()) return fmt::format("the {} run is not whole: {}", which, flaw);
    }
    if (run->coverage().probes == 0)
      return fmt::format("the {} run has no loss, result, parameter or state", which);
  }
  const int64_t steps = first.summary().steps;
  if (steps == second.summary().steps) return "";
  return fmt::format("the first run has {} and the second has {}; only the common ones were compared",
                     counted(steps, "step"), with_commas(second.summary().steps));
}

// Nearly every bit would differ, and none by a fault.
constexpr const char* kOtherKernels =
    "one run is on its framework's deterministic kernels and the other on detcheck's own. Up to version "
    "0.1.0, `--kernels reference` meant the former for a program: use `--kernels deterministic`, or record "
    "the trace again";

void compare_runs(WatchedRun& first, WatchedRun& second, ComparisonWatcher& figures, bool only_boundary,
                  Report& report) {
  figures.watch(first);
  figures.watch(second);
  const bool sees_all_values = is_of_model(first.outcome());
  const Pairing pairing = pair_ops(first, second,
                                   {.sees_all_values = sees_all_values,
                                    .common_steps_only = true,
                                    .only_boundary = only_boundary,
                                    .figures = &figures});
  if (only_boundary && !sees_all_values)
    report.coverage.not_seen.insert(
        "saved tensors, and state outside modules: a trace is from before they were probed");
  const std::set<std::string> kernels = {first.outcome().kernels, second.outcome().kernels};
  if (kernels.contains("deterministic") && (first.outcome().uncovered || second.outcome().uncovered)) {
    report.inconclusive = kOtherKernels;
    return;
  }
  // A rank that only one of them holds is no difference.
  const std::array ranks = {first.outcome().ranks, second.outcome().ranks};
  if (ranks[0].seen == ranks[1].seen || std::ranges::all_of(ranks, &Ranks::are_all_seen)) {
    report.divergence = pairing.divergence;
    std::ranges::copy(mismatches_of(pairing), std::back_inserter(report.findings));
  }
  if (report.inconclusive.empty()) report.inconclusive = flaw_of_pair(first, second);
}

}  // namespace

Outcome with_settings(Outcome outcome, const RunSettings& settings, const Target& target) {
  outcome.environment["probe"] = kLevelNames[static_cast<size_t>(settings.probes)];
  outcome.environment["target"] = target.abilities().sees_all_values ? "model" : "program";
  if (!target.abilities().sees_all_values) outcome.environment[kSavedTensors] = "probed";
  outcome.environment["detcheck"] = DETCHECK_VERSION;
  return outcome;
}

bool is_of_model(const Outcome& outcome) { return variable(outcome, "target") == "model"; }

Baseline::Baseline(const std::filesystem::path& path) : trace_(open_traces(path)) {}

void Baseline::compare(RunLauncher& launcher, Report& report) {
  const RunSettings settings = launcher.settings(level_of(trace_.outcome()));
  WatchedRun run = launcher.start(settings, "comparing with the baseline");
  compare_runs(trace_, run, launcher.figures(), has_only_boundary(trace_), report);
  launcher.count(run);
  report.environment =
      differences_of(trace_.outcome(), with_settings(run.outcome(), settings, launcher.target()));
}

Report diff_traces(const std::filesystem::path& first, const std::filesystem::path& second) {
  std::array runs = {WatchedRun(open_traces(first)), WatchedRun(open_traces(second))};
  if ((level_of(runs[0].outcome()) == ProbeLevel::None) !=
      (level_of(runs[1].outcome()) == ProbeLevel::None)) {
    throw Error("a trace recorded with --probe none can be compared only with another such trace");
  }
  std::array<NonfiniteWatcher, 2> nonfinite;
  std::array<ReplicaWatcher, 2> replicas;
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i].add(nonfinite[i]);
    if (!is_of_model(runs[i].outcome())) runs[i].add(replicas[i]);
  }

  Report report;
  FigureCollector figures;
  compare_runs(runs[0], runs[1], figures, std::ranges::any_of(runs, has_only_boundary), report);
  report.environment = differences_of(runs[0].outcome(), runs[1].outcome());
  std::set<std::string> not_seen = std::exchange(report.coverage, runs[0].coverage()).not_seen;
  report.coverage.not_seen.merge(not_seen);
  report.coverage.runs = 2;
  add_hosts(runs[1].outcome().ranks, report.findings);
  std::set<std::string> ids;
  for (size_t i = 0; i < runs.size(); ++i) {
    report.runs.push_back(runs[i].summary());
    report.coverage.ops = std::min(report.coverage.ops, runs[i].coverage().ops);
    report.coverage.not_seen.insert(runs[i].coverage().not_seen.begin(), runs[i].coverage().not_seen.end());
    std::vector<Finding> own = nonfinite[i].finish(runs[i]);
    if (const std::optional<Finding> parted = replicas[i].finish()) own.push_back(*parted);
    add_hosts(runs[i].outcome().ranks, own);
    // The question is whether they differ, so a fault that one has by itself does not fail it.
    for (Finding& finding : own) {
      finding.severity = Severity::Warning;
      finding.approximate = finding.kind == FindingKind::Nonfinite;
      finding.seen += i == 0 ? ", in the first trace" : ", in the second trace";
      if (ids.insert(id_of(finding)).second) report.findings.push_back(std::move(finding));
    }
  }
  figures.draw(report);
  return report;
}

}  // namespace detcheck
