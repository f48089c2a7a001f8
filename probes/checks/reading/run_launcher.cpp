#include "probes/checks/reading/run_launcher.h"

#include <algorithm>

#include "probes/checks/reading/ranks.h"

namespace detcheck {

RunSettings RunLauncher::settings(ProbeLevel probes, const Pins& pins) const {
  RunSettings settings = options_->settings;
  settings.probes = probes;
  settings.pins = pins;
  settings.list_launches = settings.list_launches && abilities().lists_launches;
  return settings;
}

WatchedRun RunLauncher::start(const RunSettings& settings, std::string_view purpose, Target* other) {
  stop_if_interrupted();
  const Abilities can = abilities();
  if (((settings.reorder || !settings.perturbation.ops.empty()) && !can.reorders) ||
      ((settings.snapshots || settings.resume) && !can.rewinds))
    throw std::logic_error("a check has asked a target for what it cannot do");
  if (is_futile_) throw NoMoreRuns{"a first run that could not be seen whole"};
  if (options_->max_runs && coverage_.runs >= *options_->max_runs) throw NoMoreRuns{"--max-runs"};
  const auto tell = [progress = options_->progress, number = ++coverage_.runs,
                     purpose](std::optional<int64_t> step) {
    if (progress) progress({number, purpose, step});
  };
  tell(std::nullopt);
  if (options_->before_each) options_->before_each();
  RunSettings told = settings;
  told.on_step = tell;
  told.hidden_files = hidden_files_;
  WatchedRun run((other != nullptr ? other : target_)->start(told), tell);
  // An inspected run is still going.
  if (const Outcome outcome = run.outcome(); coverage_.runs == 1 && !settings.inspect)
    is_futile_ = outcome.is_refused || (outcome.failure.empty() && !outcome.ranks.are_all_seen());
  return run;
}

std::vector<uint64_t> RunLauncher::history_of(const RunSettings& settings, std::string_view purpose) {
  WatchedRun run = start(settings, purpose);
  run.read_all();
  count(run);
  return run.outcome().failure.empty() ? run.history() : std::vector<uint64_t>();
}

void RunLauncher::announce(const std::vector<Finding>& findings) const {
  if (options_->on_finding) std::ranges::for_each(findings, options_->on_finding);
}

void RunLauncher::hide(const std::set<std::string>& files) {
  hidden_files_ = files;
  coverage_.not_seen.insert(
      "what the program does with the files of an earlier run, which were hidden from it");
}

Pairing RunLauncher::pair(const RunSettings& first, const RunSettings& second, Target* other) {
  WatchedRun first_run = start(first, "comparing op by op");
  Pairing pairing = pair(first_run, second, other);
  count(first_run);
  return pairing;
}

Pairing RunLauncher::pair(WatchedRun& first_run, const RunSettings& second, Target* other) {
  WatchedRun second_run = start(second, "comparing op by op", other);
  const bool cut_short = !first_run.outcome().failure.empty() || !second_run.outcome().failure.empty();
  // With some of the fixes applied, the runs are not the user's.
  ComparisonWatcher* figures = second.pins.empty() || second.entropy ? figures_.get() : nullptr;
  if (figures != nullptr) {
    figures->watch(first_run);
    figures->watch(second_run);
  }
  Pairing pairing = pair_ops(first_run, second_run,
                             {.sees_all_values = abilities().sees_all_values,
                              .common_steps_only = cut_short || other != nullptr,
                              .by_node = abilities().has_stable_names,
                              .figures = figures});
  // Of a program's first two runs, only one has the per-op probes that list launches.
  if (!abilities().sees_all_values && second.pins.empty()) {
    launches_.compare(first_run.outcome().launches, second_run.outcome().launches,
                      std::min(first_run.summary().steps, second_run.summary().steps));
  }
  return pairing;
}

void RunLauncher::complete(Report& report) const {
  std::set<std::string> not_seen = std::move(report.coverage.not_seen);
  report.coverage = coverage_;
  report.coverage.are_workers = abilities().has_workers;
  report.coverage.not_seen.merge(not_seen);
  if (const int64_t from = options_->settings.ops_from_step; from > 0) {
    report.coverage.not_seen.insert("ops before step " + std::to_string(from));
  }
  if (!ranks_.are_all_seen() && !options_->needs_all_ranks) {
    report.coverage.not_seen.insert(unseen_ranks_in_words(ranks_) +
                                    "; `detcheck report FOLDER` joins the traces of all machines");
  } else if (!ranks_.are_all_seen() && (is_futile_ || report.inconclusive.empty())) {
    report.inconclusive = flaw_of(ranks_);
  }
  add_hosts(ranks_, report.findings);
  const ModelFile* model = target_->model_file();
  if (std::ranges::none_of(report.findings, is_error)) {
    if (model != nullptr)
      std::ranges::move(model->not_covered(steps_),
                        std::inserter(report.coverage.not_seen, report.coverage.not_seen.end()));
    if (skipped_every_update_ && report.inconclusive.empty()) report.inconclusive = kEveryUpdateSkipped;
  }
  for (const Site* site : model != nullptr ? model->idle_ops() : std::vector<const Site*>()) {
    report.findings.push_back(
        {.kind = FindingKind::IdleOp,
         .severity = Severity::Warning,
         .site = *site,
         .cause = "without a `training_mode` input it passes its data through unchanged",
         .fix = {"give it `true` as its third input, or remove it"}});
  }
  launches_.annotate(report);
  std::ranges::stable_sort(report.findings, {}, &Finding::severity);
  figures_->draw(report);
}

void RunLauncher::count(const WatchedRun& run) {
  // Later runs may stop early on purpose.
  if (steps_ == 0) {
    steps_ = run.summary().steps;
    skipped_every_update_ = run.skipped_every_update();
    ranks_ = run.outcome().ranks;
  }
  launches_.add(run.outcome().launches);
  const Coverage& seen = run.coverage();
  coverage_.streams = std::max(coverage_.streams, seen.streams);
  coverage_.ops = std::max(coverage_.ops, seen.ops);
  coverage_.replays += seen.replays;
  coverage_.probes = std::max(coverage_.probes, seen.probes);
  coverage_.skipped_steps = std::max(coverage_.skipped_steps, seen.skipped_steps);
  coverage_.not_seen.insert(seen.not_seen.begin(), seen.not_seen.end());
}

}  // namespace detcheck
