#include <map>
#include <utility>

#include "core/base/write_file.h"
#include "probes/checks/checks.h"
#include "probes/checks/compare/diff.h"
#include "probes/checks/determinism/recomputation.h"
#include "probes/checks/determinism/variations.h"
#include "probes/checks/figures/figure_collector.h"
#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/reading/ranks.h"
#include "probes/checks/warnings/early_warnings.h"
#include "probes/checks/workers/drift.h"
#include "probes/checks/workers/replicas.h"
#include "probes/trace/trace_file.h"
#include "probes/trace/trace_folder.h"

namespace detcheck {
namespace {

class TraceWatcher : public Watcher {
 public:
  explicit TraceWatcher(const std::filesystem::path& path) : writer(path) {}
  void on(const Event& event, Inspector* /*inspector*/) override { writer.write(event); }

  TraceWriter writer;
};

class LatestValues : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override {
    const auto* probe = event.as<Probe>();
    if (probe == nullptr || probe->part == Part::Loss || probe->part == Part::Gradient) return;
    // Workers that share a tensor all show it, and it is saved once.
    const int owner =
        owners_.try_emplace({probe->name, probe->tensor.storage}, event.stream.number()).first->second;
    tensors[{probe->name, owner}] = inspector->operand(0);
  }

  WorkerValues tensors;

 private:
  std::map<std::pair<std::string, uint64_t>, int> owners_;
};

// All that one run shows by itself, but for NaN and Inf.
class OneRunChecks {
 public:
  OneRunChecks(WatchedRun& run, bool is_program) : run_(run) {
    early_warnings_.watch(run);
    run.add(variations_);
    if (!is_program) return;
    run.add(replicas_);
    run.add(drift_);
    run.add(recomputation_);
  }

  void add_to(std::vector<Finding>& findings) {
    early_warnings_.add_to(findings);
    findings.insert(findings.end(), run_.invalid().begin(), run_.invalid().end());
    for (const Culprit& culprit : variations_.culprits()) {
      if (culprit.kind != Culprit::Kind::Elsewhere) findings.push_back(advised_finding_of(culprit));
    }
    std::ranges::copy(recomputation_.findings(), std::back_inserter(findings));
    std::ranges::copy(drift_.finish(), std::back_inserter(findings));
    if (const std::optional<Finding> parted = replicas_.finish())
      drift_.add_line(findings.emplace_back(*parted));
  }

 private:
  WatchedRun& run_;
  EarlyWarnings early_warnings_;
  VariationWatcher variations_;
  ReplicaWatcher replicas_;
  DriftWatcher drift_;
  RecomputationWatcher recomputation_;
};

}  // namespace

Report record_run(Target& target, const CheckOptions& options, const Recording& recording) {
  RunLauncher launcher(target, options, std::make_unique<FigureCollector>());
  RunSettings settings = launcher.settings(recording.probes);
  settings.replay = settings.provoke = recording.replay;
  // Until a program has ended, its trace is a draft, so that an interrupt or a crash leaves the steps so far.
  std::optional<TraceWriter> draft;
  if (!recording.trace.empty()) {
    settings.preview = [&](const Event& event, const Outcome& so_far) {
      if (!draft)
        draft.emplace(trace_path_for(recording.trace, so_far.ranks))
            .begin(with_settings(so_far, settings, target));
      draft->write(event);
    };
  }

  NonfiniteWatcher nonfinite;
  LatestValues latest;
  std::optional<TraceWatcher> trace;
  WatchedRun run = launcher.start(with_early_findings(settings, options), "recording");
  run.keep_if_interrupted();
  // A program that fails before its first step ends with one long step, which is no whole one.
  const bool has_no_step = !target.abilities().sees_all_values && !draft && !run.outcome().failure.empty();
  draft.reset();
  run.add(nonfinite);
  launcher.figures().watch(run);
  OneRunChecks others(run, !target.abilities().sees_all_values);
  if (!recording.save.empty()) run.add(latest);
  const std::filesystem::path path = trace_path_for(recording.trace, run.outcome().ranks);
  // A machine that does not know its ranks would take the name of another's trace.
  if (!recording.trace.empty() &&
      !(has_no_step &&
        (would_replace_content(path) || (path != recording.trace && run.outcome().ranks.seen.empty())))) {
    run.add(trace.emplace(path));
    trace->writer.begin(with_settings(run.outcome(), settings, target));
  }
  run.read_all();
  launcher.count(run);
  if (trace) trace->writer.finish(with_settings(run.outcome(), settings, target));

  // Running a program again has effects that `record` does not promise.
  Report report{.runs = {run.summary()},
                .findings = target.abilities().reruns_freely ? find_origins(launcher, nonfinite, run)
                                                             : nonfinite.finish(run),
                .inconclusive = flaw_of(run, settings),
                .failure = run.outcome().failure};
  others.add_to(report.findings);
  if (!report.inconclusive.empty()) {
    report.last_output = run.outcome().last_output;
  } else if (!recording.save.empty()) {
    target.model_file()->save_state(latest.tensors, run.first_step() + report.runs[0].steps, recording.save);
  }
  report.coverage.not_seen.insert("whether the run repeats: `record` runs once");
  launcher.complete(report);
  return report;
}

Report report_on_traces(const std::filesystem::path& path) {
  WatchedRun run(open_traces(path));
  NonfiniteWatcher nonfinite;
  FigureCollector figures;
  run.add(nonfinite);
  figures.watch(run);
  OneRunChecks others(run, !is_of_model(run.outcome()));
  run.read_all();

  Report report{.runs = {run.summary()}, .findings = nonfinite.finish(run), .coverage = run.coverage()};
  others.add_to(report.findings);
  add_hosts(run.outcome().ranks, report.findings);
  report.inconclusive = flaw_of(run, {});
  if (report.inconclusive.empty()) report.inconclusive = flaw_of(run.outcome().ranks);
  if (report.inconclusive.empty() && run.skipped_every_update()) report.inconclusive = kEveryUpdateSkipped;
  report.coverage.runs = 1;
  report.coverage.are_workers = is_of_model(run.outcome());
  report.coverage.not_seen.insert("whether the run repeats: `diff` compares it with another recording");
  figures.draw(report);
  return report;
}

}  // namespace detcheck
