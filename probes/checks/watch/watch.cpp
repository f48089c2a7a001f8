#include "probes/checks/watch/watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "probes/checks/reading/ranks.h"
#include "probes/checks/watch/course.h"
#include "probes/checks/watch/ledger.h"

namespace detcheck {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// From the least grave.
enum class Concern : uint8_t { None, Spike, Aside, Nonfinite, Spoiled };

constexpr int kMostExplained = 8;  // For each concern.
constexpr int kMostCapsules = 2;   // Of errors, and again of warnings.
constexpr int64_t kStepsAfterSpike = 10;
constexpr size_t kMostLossesListed = 20'000;
constexpr auto kBetweenReports = 30s;
// For the other ranks to come to the same step. They all see a bad gradient, but only one may see a loss
// jump.
constexpr auto kWaitAtNonfinite = 10s;
constexpr auto kWaitAtSpike = 2s;

// One optimizer of one process.
struct Track {
  std::vector<std::string> names;
  std::vector<size_t> layers;
  RecentRange range;
  int skipped_in_a_row = 0;
  bool has_explained_skip = false;  // Since its last update.
};

struct TrainerState {
  Ledger::Group group;
  int rank = 0;
  std::map<int, Track> tracks;
  NonfiniteWatcher losses;
};

// The ranks of a group that are paused at a bad step.
struct Meeting {
  Concern concern = Concern::None;
  std::vector<BadStep> ranks;
  Clock::time_point deadline;
};

class JobWatch {
 public:
  JobWatch(Job& job, const WatchOptions& options) : job_(job), options_(options) {}

  Report run();

 private:
  void take(Trainer& trainer, Vitals vitals);
  Concern concern_of(const Ledger::Group& group, const Vitals& vitals, Track& track);
  void count(const Trainer& trainer, const Vitals& vitals, const Track& track);
  bool is_complete(const Ledger::Group& group, const Meeting& meeting) const;
  void settle(const Ledger::Group& group, Meeting meeting);
  StepDiagnosis explain(const Ledger::Group& group, Meeting& meeting);
  void leave_capsule(Trainer& trainer, Finding& finding);
  void announce(const std::vector<Finding>& findings);
  Report report() const;

  Job& job_;
  const WatchOptions& options_;
  std::map<const Trainer*, TrainerState> trainers_;
  std::map<Ledger::Group, Meeting> meetings_;
  std::map<Ledger::Group, int64_t> last_spikes_;
  std::map<std::pair<Concern, bool>, int> explained_;
  std::map<Severity, int> capsules_;
  Ledger ledger_;
  CourseCollector course_;
  Coverage coverage_{.runs = 1};
  RunSummary summary_;
  const Trainer* first_ = nullptr;  // The summary is of its steps.
  bool has_updated_ = false;
  bool is_stopping_ = false;
  Clock::time_point next_report_ = Clock::now() + kBetweenReports;
};

Report JobWatch::run() {
  for (bool has_refused = false; !job_.is_over();) {
    if (std::optional<Job::News> news = job_.next(meetings_.empty() ? 1000ms : 20ms)) {
      take(*news->trainer, std::move(news->vitals));
    } else if (const std::string refusal = has_refused ? "" : job_.outcome().unfinished;
               !refusal.empty() && !job_.is_over()) {
      has_refused = true;
      options_.on_refusal(refusal);
    }
    const auto due = std::ranges::find_if(meetings_, [&](const auto& one) {
      return is_complete(one.first, one.second) || Clock::now() > one.second.deadline;
    });
    if (due != meetings_.end()) {
      auto taken = meetings_.extract(due);
      settle(taken.key(), std::move(taken.mapped()));
    }
    if (Clock::now() > next_report_) announce({});
  }
  while (!meetings_.empty()) {
    auto taken = meetings_.extract(meetings_.begin());
    settle(taken.key(), std::move(taken.mapped()));
  }
  ledger_.finish(!job_.outcome().failure.empty());
  return report();
}

void JobWatch::take(Trainer& trainer, Vitals vitals) {
  const auto [entry, is_new] = trainers_.try_emplace(&trainer);
  TrainerState& state = entry->second;
  if (is_new) {
    const Ranks ranks = trainer.ranks();
    state.group = ranks.count > 1 ? "job " + ranks.job : std::to_string(trainers_.size());
    state.rank = *ranks.seen.begin();
  }
  Track& track = state.tracks[vitals.optimizer];
  const bool is_step = vitals.occasion == Occasion::Step;
  if (!vitals.names.empty() || vitals.norms.empty()) {
    track.names = std::move(vitals.names);
    if (is_step) track.layers = course_.layers_for(track.names);
  }
  if (is_step) {
    track.skipped_in_a_row = vitals.update == StepEnd::Update::Skipped ? track.skipped_in_a_row + 1 : 0;
    track.has_explained_skip = track.has_explained_skip && track.skipped_in_a_row > 0;
    count(trainer, vitals, track);
    if (vitals.loss && std::isfinite(*vitals.loss))
      state.losses.on({{.rank = state.rank}, vitals.step, Probe{.part = Part::Loss, .value = *vitals.loss}},
                      nullptr);
  }
  if (const std::vector<Finding> raised = ledger_.follow(state.group, vitals, track.skipped_in_a_row);
      !raised.empty())
    announce(raised);

  const Concern concern = concern_of(state.group, vitals, track);
  if (concern == Concern::None) {
    if (vitals.is_paused) trainer.resume(is_stopping_);
    return;
  }
  const bool is_paused = vitals.is_paused;
  BadStep step{&trainer, std::move(vitals), track.names, &track.range, &state.losses, track.skipped_in_a_row};
  if (!is_paused || !is_step) return settle(state.group, {concern, {std::move(step)}});
  Meeting& meeting = meetings_[state.group];
  if (concern > meeting.concern)
    meeting.deadline = Clock::now() + (concern == Concern::Nonfinite ? kWaitAtNonfinite : kWaitAtSpike);
  meeting.ranks.insert(concern > meeting.concern ? meeting.ranks.begin() : meeting.ranks.end(),
                       std::move(step));
  meeting.concern = std::max(meeting.concern, concern);
}

Concern JobWatch::concern_of(const Ledger::Group& group, const Vitals& vitals, Track& track) {
  const bool has_bad_loss = !std::isfinite(vitals.loss.value_or(0));
  const bool is_finite = !has_bad_loss && std::isfinite(total_norm(vitals));
  const bool is_step = vitals.occasion == Occasion::Step;
  const bool is_amiss = !is_finite || !vitals.spoiled.empty() || vitals.has_bad_weights ||
                        vitals.occasion == Occasion::Abandoned;
  const int64_t since = vitals.spoiled.empty() || !is_finite ? vitals.step : vitals.spoiled[0].first_step;
  if (is_amiss && (ledger_.is_effect(group, since) || vitals.has_bad_weights)) return Concern::None;
  if (std::ranges::any_of(vitals.spoiled, [](const Spoiled& one) { return one.how != Spoilage::Forward; }))
    return Concern::Spoiled;
  if (vitals.occasion == Occasion::Abandoned) return Concern::Nonfinite;
  if (vitals.occasion == Occasion::Logged)
    return std::ranges::any_of(ledger_.findings(), is_error) ? Concern::None : Concern::Aside;
  if (!is_step) return Concern::None;

  if (vitals.update == StepEnd::Update::Skipped) {
    const bool is_beyond_scaler = has_bad_loss || vitals.scale <= 1;
    if ((is_beyond_scaler && !std::exchange(track.has_explained_skip, true)) ||
        track.skipped_in_a_row == kMostSkippedInARow)
      return Concern::Nonfinite;
  } else if (!is_finite) {
    return Concern::Nonfinite;
  }
  if (!vitals.spoiled.empty()) return Concern::Aside;
  if (vitals.update != StepEnd::Update::Made) return Concern::None;
  const auto last = last_spikes_.find(group);
  const bool is_aftermath = last != last_spikes_.end() && vitals.step <= last->second + kStepsAfterSpike;
  if (!is_aftermath && track.range.jump_of(vitals, vitals.loss, total_norm(vitals))) return Concern::Spike;
  track.range.add(vitals);
  return Concern::None;
}

void JobWatch::count(const Trainer& trainer, const Vitals& vitals, const Track& track) {
  if (vitals.update == StepEnd::Update::NotDue) return;
  course_.add(vitals, track.layers);
  has_updated_ = has_updated_ || vitals.update == StepEnd::Update::Made;
  coverage_.probes += std::ssize(vitals.norms) + (vitals.loss ? 1 : 0);
  // Whichever rank is heard of first, the lowest speaks for the job.
  if (first_ == nullptr || (vitals.step == 0 && trainer.ranks().seen < first_->ranks().seen)) {
    first_ = &trainer;
    summary_ = {};
    coverage_.skipped_steps = 0;
  }
  if (first_ != &trainer) return;
  summary_.steps = vitals.step + 1;
  coverage_.skipped_steps += vitals.update == StepEnd::Update::Skipped ? 1 : 0;
  const double figures = vitals.loss.value_or(0) + total_norm(vitals);
  summary_.fingerprint = hash_combine(summary_.fingerprint.value_or(0), std::bit_cast<uint64_t>(figures));
  if (vitals.loss && summary_.losses.size() <= kMostLossesListed) summary_.losses.push_back(*vitals.loss);
}

// Ranks make themselves known at their first step, so then the others may be yet to come.
bool JobWatch::is_complete(const Ledger::Group& group, const Meeting& meeting) const {
  const BadStep& first = meeting.ranks.front();
  const auto known =
      std::ranges::count_if(trainers_, [&](const auto& one) { return one.second.group == group; });
  return std::ssize(meeting.ranks) >= (first.vitals.step == 0 ? first.trainer->ranks().count : known);
}

void JobWatch::settle(const Ledger::Group& group, Meeting meeting) {
  StepDiagnosis diagnosis;
  try {
    diagnosis = explain(group, meeting);
    if (diagnosis.shows_it != nullptr && !diagnosis.findings.empty())
      leave_capsule(*diagnosis.shows_it, diagnosis.findings.front());
  } catch (const Error& error) {
    const BadStep& first = meeting.ranks.front();
    if (diagnosis.findings.empty() && meeting.concern == Concern::Spike)
      diagnosis.findings = {unexplained_spike(first, error.what())};
    if (diagnosis.findings.empty() && (meeting.concern == Concern::Nonfinite || !first.is_finite()))
      diagnosis.findings = {first_bad_tensor(first, error.what())};
  }
  const BadStep& first = meeting.ranks.front();
  if (meeting.concern == Concern::Spike) last_spikes_[group] = first.vitals.step;
  announce(ledger_.add(group, first, std::move(diagnosis.findings)));
  for (const BadStep& step : meeting.ranks) {
    if (step.vitals.is_paused) step.trainer->resume(is_stopping_);
  }
}

StepDiagnosis JobWatch::explain(const Ledger::Group& group, Meeting& meeting) {
  std::vector<BadStep>& ranks = meeting.ranks;
  const BadStep& first = ranks.front();
  // Batches that a gate keeps out may come all the time, and must not use up the replays of a graver fault.
  const bool is_harmless =
      first.vitals.update == StepEnd::Update::Skipped && first.skipped_in_a_row < kMostSkippedInARow;
  const bool may_redo =
      first.vitals.is_paused && explained_[{meeting.concern, is_harmless}]++ < kMostExplained;
  if (is_harmless && !may_redo) {
    coverage_.not_seen.insert(
        fmt::format("why updates were skipped, after the first {} times", kMostExplained));
    return {};
  }
  if (meeting.concern == Concern::Spoiled) {
    const auto& spoiled = *std::ranges::min_element(first.vitals.spoiled, {}, [](const Spoiled& one) {
      return std::pair(one.how == Spoilage::Forward, one.part != Part::Parameter);
    });
    return {{explain_spoiled(first, spoiled, coverage_)}};
  }
  if (!may_redo) {
    const std::string why =
        fmt::format("it was not done again, since only the first {} such steps are", kMostExplained);
    if (meeting.concern == Concern::Spike) return {{unexplained_spike(first, why)}};
    if (meeting.concern == Concern::Nonfinite) return {{first_bad_tensor(first, why)}};
    if (first.vitals.spoiled.empty()) return {};
    return {{explain_spoiled(first, first.vitals.spoiled[0], coverage_)}};
  }
  if (first.vitals.occasion == Occasion::Step && is_complete(group, meeting)) {
    for (const BadStep& step : ranks) step.trainer->begin_gathering();
    for (const BadStep& step : ranks) step.trainer->end_gathering();
  }
  if (meeting.concern == Concern::Aside) return explain_aside(first, coverage_);
  return meeting.concern == Concern::Spike ? explain_spike(ranks, coverage_)
                                           : explain_nonfinite(ranks, coverage_);
}

void JobWatch::leave_capsule(Trainer& trainer, Finding& finding) {
  if (options_.most_capsule_bytes == 0 || capsules_[finding.severity]++ >= kMostCapsules) return;
  const std::string name = fmt::format(
      "step-{}{}", finding.step, trainer.ranks().count > 1 ? fmt::format("-rank-{}", finding.stream) : "");
  std::filesystem::path folder = options_.out / name;
  std::error_code ignored;
  for (int copy = 2; exists(folder, ignored); ++copy)
    folder = options_.out / fmt::format("{}-{}", name, copy);
  const Capsule capsule = trainer.write_capsule(
      folder, options_.most_capsule_bytes,
      fmt::format("step {}: {} in {} at {}", finding.step, name_of(finding.kind),
                  finding.site.op.empty() ? finding.site.node : finding.site.op, finding.site.source));
  if (capsule.lack.empty()) {
    finding.reproducer = capsule.file;
  } else if (capsule.file.empty()) {
    finding.site.note = "no capsule was left: " + capsule.lack;
  } else {
    finding.site.note = fmt::format("{} has only the batch and the generators, since {}",
                                    capsule.file.string(), capsule.lack);
  }
}

void JobWatch::announce(const std::vector<Finding>& findings) {
  is_stopping_ = is_stopping_ || std::ranges::any_of(findings, options_.stops);
  if (findings.empty() && Clock::now() < next_report_) return;
  Report so_far = report();
  so_far.inconclusive = "the job was still running";
  options_.on_report(so_far, findings);
  next_report_ = Clock::now() + kBetweenReports;
}

Report JobWatch::report() const {
  const Outcome outcome = job_.outcome();
  Report report{
      .runs = {summary_}, .findings = ledger_.findings(), .coverage = coverage_, .failure = outcome.failure};
  RunSummary& run = report.runs[0];
  describe_side(outcome, run);
  if (run.losses.size() > kMostLossesListed) run.losses.clear();

  const Ranks& ranks = outcome.ranks;
  Course& course = report.course.emplace(course_.course());
  course.job = ranks.job;
  course.ranks.assign(ranks.seen.begin(), ranks.seen.end());
  course.ranks_in_job = ranks.count;
  report.coverage.streams = std::max(1, static_cast<int>(ranks.seen.size()));
  report.coverage.not_seen.insert(
      "whether the run repeats, and state outside modules and optimizers: `detcheck run` checks those");
  if (!ranks.are_all_seen()) {
    report.coverage.not_seen.insert(unseen_of_watched(ranks));
    add_hosts(ranks, report.findings);
  }

  if (is_stopping_) {
    report.inconclusive = "--stop ended the job";
  } else if (!outcome.failure.empty() || !outcome.unfinished.empty()) {
    report.inconclusive = outcome.unfinished.empty() ? outcome.failure : outcome.unfinished;
  } else if (run.steps == 0) {
    report.inconclusive = "no training step of PyTorch was seen";
  } else if (!has_updated_) {
    report.inconclusive = "every update was skipped, so nothing was trained";
  }
  return report;
}

}  // namespace

Report watch_job(Job& job, const WatchOptions& options) { return JobWatch(job, options).run(); }

}  // namespace detcheck
