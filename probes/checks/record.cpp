#include <map>
#include <utility>

#include "core/base/write_file.h"
#include "probes/checks/checks.h"
#include "probes/checks/compare/diff.h"
#include "probes/checks/determinism/variations.h"
#include "probes/checks/figures/figure_collector.h"
#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/warnings/early_warnings.h"
#include "probes/trace/trace_file.h"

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

}  // namespace

Report record_run(Target& target, const CheckOptions& options, const Recording& recording) {
  RunLauncher launcher(target, options, std::make_unique<FigureCollector>());
  RunSettings settings = launcher.settings(recording.probes);
  // Until a program has ended, its trace is a draft, so that an interrupt or a crash leaves the steps so far.
  std::optional<TraceWriter> draft;
  if (!recording.trace.empty()) {
    settings.preview = [&](const Event& event, const Outcome& so_far) {
      if (!draft) draft.emplace(recording.trace).begin(with_settings(so_far, settings, target));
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
  EarlyWarnings early_warnings;
  run.add(nonfinite);
  launcher.figures().watch(run);
  early_warnings.watch(run);
  if (!recording.save.empty()) run.add(latest);
  if (!recording.trace.empty() && !(has_no_step && would_replace_content(recording.trace))) {
    run.add(trace.emplace(recording.trace));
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
  early_warnings.add_to(report.findings);
  report.findings.insert(report.findings.end(), run.invalid().begin(), run.invalid().end());
  if (!report.inconclusive.empty()) {
    report.last_output = run.outcome().last_output;
  } else if (!recording.save.empty()) {
    target.model_file()->save_state(latest.tensors, run.first_step() + report.runs[0].steps, recording.save);
  }
  report.coverage.not_seen.insert("whether the run repeats: `record` runs once");
  launcher.complete(report);
  return report;
}

}  // namespace detcheck
