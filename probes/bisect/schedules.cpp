#include "probes/bisect/schedules.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/hash.h"
#include "core/base/text.h"
#include "probes/bisect/delta.h"
#include "probes/bisect/trial.h"
#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/workers/races.h"

namespace detcheck {
namespace {

constexpr size_t kMostAimed = 256;
constexpr int kRandomSchedules = 32;
constexpr int kMostShrinkTrials = 200;

// For each place where a worker reads back what it has assigned, one that stops it there in every step.
void add_aimed(const Interleaving& choices, int64_t first_step, int64_t end_step,
               std::vector<Schedule>& schedules) {
  for (int worker = 0; worker < choices.workers; ++worker) {
    for (const SwitchPoint& point : choices.points) {
      if (!point.reads_back || schedules.size() == kMostAimed) continue;
      Schedule& schedule = schedules.emplace_back();
      for (int64_t step = first_step; step < end_step; ++step) {
        schedule.push_back({worker, step, point.name, (worker + 1) % choices.workers});
      }
    }
  }
}

// Workers that assign only now and then may meet only if one waits while the others make many steps.
void add_stalls(const Interleaving& choices, int64_t first_step, int64_t end_step,
                std::vector<Schedule>& schedules) {
  for (int64_t step = first_step; step < end_step && schedules.size() < kMostAimed; ++step) {
    for (int worker = 0; worker < choices.workers; ++worker) {
      for (const SwitchPoint& point : choices.points) {
        if (!point.is_gated || schedules.size() == kMostAimed) continue;
        Schedule& schedule = schedules.emplace_back();
        for (int64_t turn = 0; turn < (end_step - step) * choices.workers; ++turn) {
          const auto other = static_cast<int>(turn % choices.workers);
          if (other != worker) schedule.push_back({worker, step, point.name, other});
        }
      }
    }
  }
}

std::vector<Schedule> schedules_for(const Interleaving& choices, int64_t first_step, int64_t end_step) {
  if (choices.fixed) return {*choices.fixed};
  std::vector<Schedule> schedules;
  add_aimed(choices, first_step, end_step, schedules);
  add_stalls(choices, first_step, end_step, schedules);
  uint64_t draws = 0;
  const auto below = [&](size_t end) { return static_cast<int>(hash_combine(choices.seed, ++draws) % end); };
  for (int number = 0; number < kRandomSchedules; ++number) {
    Schedule& schedule = schedules.emplace_back();
    for (int64_t step = first_step; step < end_step; ++step) {
      for (int stops = below(static_cast<size_t>(2 + number % 4) * choices.workers); stops > 0; --stops) {
        const int worker = below(choices.workers);
        const std::string& before = choices.points[below(choices.points.size())].name;
        schedule.push_back(
            {worker, step, before, (worker + 1 + below(choices.workers - 1)) % choices.workers});
      }
    }
  }
  return schedules;
}

class Exploration {
 public:
  Exploration(Target& target, const CheckOptions& options, std::vector<Schedule> schedules)
      : launcher_(target, options), schedules_(std::move(schedules)) {}

  // The errors that `known` lacks, each with a schedule that shows it.
  void find(const Report& known) {
    for (const Schedule& schedule : schedules_) {
      for (Finding& finding : run(schedule, {}).findings) {
        if (is_error(finding) && !shows(known, finding) && !shows(found_, finding))
          found_.findings.push_back(std::move(finding));
      }
      ++tried_;
    }
    std::stable_partition(found_.findings.begin(), found_.findings.end(),
                          [](const Finding& one) { return one.kind == FindingKind::Race; });
  }

  void shrink(Finding& finding) {
    const Schedule whole = finding.schedule.value_or(Schedule());
    std::map<Subset, Finding> shown;
    const auto trial = [&](const Subset& kept) {
      Schedule schedule;
      for (const size_t number : kept) schedule.push_back(whole[number]);
      for (Finding& again : run(schedule, {}).findings) {
        if (is_same_fault(again, finding)) shown[kept] = std::move(again);
      }
      return shown.contains(kept) ? TrialResult::Fails : TrialResult::Passes;
    };
    DeltaSearch search(whole.size(), trial, {.doubts_passes = false, .most_trials = kMostShrinkTrials});
    if (const auto fewest = shown.find(search.minimal_sets(1).front()); fewest != shown.end())
      finding = fewest->second;
  }

  // Gives each worker its own copy of the tensors that they race for, and tries every schedule again.
  void prove_fixes(Report& report) {
    Pins pins;
    for (const Finding& finding : found_.findings) {
      if (const Pin pin = pin_for(finding)) pins.insert(pin);
    }
    for (Finding& finding : found_.findings) {
      if (finding.kind == FindingKind::Race) continue;
      finding.cause += "; it takes this interleaving of the workers";
      finding.fix.advice =
          "a worker read shared tensors that another had half updated: update what belongs together in one "
          "node, or give each worker its own copy";
    }
    if (pins.empty()) return;
    Report left;
    for (size_t i = 0; launcher_.options().verify && i < schedules_.size(); ++i) {
      std::ranges::move(run(schedules_[i], pins).findings, std::back_inserter(left.findings));
    }
    for (Finding& finding : found_.findings) {
      const bool is_gone = launcher_.options().verify && !shows(left, finding);
      if (const Pin pin = pin_for(finding)) {
        finding.fix = {pin.advice, is_gone};
      } else if (is_gone && finding.kind != FindingKind::Race) {
        finding.cause += ", and follows from a race";
        finding.fix = {"give each worker its own copy of what they race for", true};
      }
    }
    if (!report.fixed_model.empty()) return;
    report.fixed_model = launcher_.target().model_file()->save_fixed(pins, launcher_.options().out);
  }

  std::vector<Finding>& findings() { return found_.findings; }

  void add_to(Report& report) const {
    report.findings.insert(report.findings.end(), found_.findings.begin(), found_.findings.end());
    report.coverage.runs += runs_;
    report.coverage.schedules = tried_;
    if (stale_.empty()) return;
    report.findings.push_back(
        stale_note(stale_, launcher_.target().first_step(),
                   fmt::format("{} from {}", counted(std::ssize(results_), "different result"),
                               counted(tried_, "schedule"))));
  }

 private:
  Pin pin_for(const Finding& finding) const {
    return finding.kind == FindingKind::Race
               ? launcher_.target().model_file()->own_copy_pin(finding.tensors[0])
               : Pin();
  }

  Report run(const Schedule& schedule, const Pins& pins) {
    RunSettings settings = launcher_.settings(ProbeLevel::Ops, pins);
    settings.schedule = schedule;
    settings.ops_from_step = 0;
    settings.entropy = 0;
    settings.inspect = settings.snapshots = true;
    RaceWatcher races(RaceWatcher::Between::Workers);
    NonfiniteWatcher nonfinite;
    WatchedRun run = launcher_.start(settings, "trying schedules");
    ++runs_;
    run.add(races);
    run.add(nonfinite);
    run.read_all();
    if (std::cmp_less(tried_, schedules_.size())) {
      stale_.insert(races.stale().begin(), races.stale().end());
      results_.insert(run.summary().fingerprint.value_or(0));
    }
    Report report{.findings = races.findings()};
    std::ranges::move(nonfinite.finish(run), std::back_inserter(report.findings));
    std::ranges::copy(run.invalid(), std::back_inserter(report.findings));
    for (Finding& finding : report.findings) finding.schedule = schedule;
    return report;
  }

  RunLauncher launcher_;
  std::vector<Schedule> schedules_;
  Report found_;
  std::set<std::string> stale_;
  std::set<uint64_t> results_;
  int tried_ = 0;
  int runs_ = 0;
};

}  // namespace

void explore_schedules(Target& target, const CheckOptions& options, bool explains, Report& report) {
  const std::optional<Interleaving> choices =
      target.model_file() != nullptr ? target.model_file()->interleaving() : std::nullopt;
  if (!choices) return;
  CheckOptions rest = options;
  rest.settings.list_launches = false;
  if (rest.max_runs) *rest.max_runs -= report.coverage.runs;
  const int64_t end_step = target.first_step() + options.settings.steps.value_or(choices->steps);
  Exploration exploration(target, rest, schedules_for(*choices, target.first_step(), end_step));
  try {
    exploration.find(report);
    for (Finding& finding : exploration.findings()) {
      if (explains) exploration.shrink(finding);
    }
    if (explains) exploration.prove_fixes(report);
  } catch (const NoMoreRuns& end) {
    report.coverage.not_seen.insert(
        fmt::format("whatever more schedules would have shown: {} ended the search", end.cause));
  }
  exploration.add_to(report);
  report.coverage.not_seen.insert(choices->fixed ? "any schedule but the model's own"
                                                 : "the schedules that were not tried");
  // It shows the compared runs, in which these faults did not happen.
  if (!exploration.findings().empty() && !report.divergence) report.map.reset();
  if (report.coverage.schedules == 0 && report.inconclusive.empty()) {
    report.inconclusive = "--max-runs left no run in which to look for races";
  }
}

Report check_fully(Target& target, const CheckOptions& options, const Comparison& comparison) {
  Report report = check_run(target, options, comparison);
  explore_schedules(target, options, true, report);
  return report;
}

}  // namespace detcheck
