#include "probes/checks/reading/watched_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>
#include <utility>

#include "core/base/error.h"
#include "core/base/hash.h"
#include "core/base/text.h"
#include "core/math/fingerprint.h"

namespace detcheck {
namespace {

constexpr const char* kNoUpdate = "any update: the run ends before `accumulate` steps have passed";

// The tensors of each run's step that the other lacks, in the order they were probed.
std::vector<std::string> differing_tensors(const WatchedRun& first, const WatchedRun& second) {
  std::vector<std::string> names;
  std::set<std::string> named;
  for (const auto& [run, other] : {std::pair{&first, &second}, std::pair{&second, &first}}) {
    std::multiset<uint64_t> contents;
    for (const ProbedTensor& probe : other->probes()) contents.insert(probe.content);
    for (const ProbedTensor& probe : run->probes()) {
      if (const auto same = contents.find(probe.content); same != contents.end()) {
        contents.erase(same);
      } else if (named.insert(probe.name).second) {
        names.push_back(probe.name);
      }
    }
  }
  return names;
}

double gap_between(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b)) ? 0 : std::abs(a - b);
}

GapPoint gap_of(const WatchedRun& first, const WatchedRun& second) {
  GapPoint point{first.step()};
  const std::optional<double> first_loss = first.loss();
  const std::optional<double> second_loss = second.loss();
  if (first_loss && second_loss) point.loss = gap_between(*first_loss, *second_loss);
  for (size_t i = 0; i < std::min(first.probes().size(), second.probes().size()); ++i) {
    const Tensor& a = first.probes()[i].value;
    const Tensor& b = second.probes()[i].value;
    if (!a.has_storage() || !b.has_storage() || a.shape() != b.shape() || a.dtype() != b.dtype()) continue;
    const Difference difference = difference_of(a, b);
    point.parameters =
        std::max(gap_between(difference.first, difference.second), point.parameters.value_or(0));
  }
  return point;
}

}  // namespace

uint64_t content_of(const TensorUse& tensor) {
  uint64_t content = tensor.digest.fingerprint;
  for (const int64_t size : tensor.shape) content = hash_combine(content, size);
  return hash_combine(content, tensor.dtype ? static_cast<uint64_t>(*tensor.dtype) + 1 : 0);
}

uint64_t content_of(const Probe& probe, Stream stream) {
  const uint64_t name = probe.has_stable_name ? hash_text(probe.name) : 0;
  return hash_combine(hash_combine(content_of(probe.tensor) + name, static_cast<uint64_t>(probe.part)),
                      stream.number());
}

bool is_all_zero(const TensorUse& tensor) {
  using math::kFingerprintBlock;
  static constexpr auto kWeightsBefore = [] {
    std::array<uint64_t, kFingerprintBlock + 1> sums{};
    for (size_t place = 0; place < kFingerprintBlock; ++place)
      sums[place + 1] = sums[place] + math::place_weight(place);
    return sums;
  }();
  if (!tensor.dtype) return false;
  const int64_t words = element_count(tensor.shape) * (size_of(*tensor.dtype) == 8 ? 2 : 1);
  uint64_t weights = 0;
  for (int64_t first = 0; first < words; first += kFingerprintBlock) {
    weights += math::block_weight(first / kFingerprintBlock) *
               kWeightsBefore[std::min(kFingerprintBlock, words - first)];
  }
  return tensor.digest.fingerprint == weights * math::scramble(0);
}

void describe_side(const Outcome& outcome, RunSummary& summary) {
  summary.device = outcome.device;
  summary.kernels = outcome.kernels == "deterministic" ? "reference" : outcome.kernels;
  summary.kernel_set = outcome.kernels;
  summary.isa = outcome.isa;
  summary.threads = outcome.threads;
  if (outcome.environment.contains("gpu")) summary.gpu = outcome.environment.at("gpu");
}

Finding finding_at(FindingKind kind, Site site, const Event& event) {
  site.note.clear();
  return {.kind = kind, .site = std::move(site), .step = event.step, .stream = event.stream.number()};
}

void stop_if_interrupted() {
  if (interrupts() > 0) throw NoMoreRuns{"an interrupt"};
}

const Event* WatchedRun::peek() {
  if (std::exchange(ahead_is_taken_, false)) ahead_ = run_->next();
  if (ahead_ == nullptr && !is_kept_if_interrupted_) stop_if_interrupted();
  return ahead_;
}

const Event* WatchedRun::next() {
  if (peek() == nullptr) return nullptr;
  if (history_.empty() || ahead_->step > step_) {
    step_ = ahead_->step;
    if (history_.empty()) first_step_ = step_;
    probes_.clear();
    loss_.reset();
    history_.push_back(0);
    if (on_step_) on_step_(step_);
  }
  take(*ahead_);
  ahead_is_taken_ = true;
  return ahead_;
}

bool WatchedRun::read_step() {
  if (next() == nullptr) return false;
  while (peek() != nullptr && ahead_->step <= step_) next();
  return true;
}

void WatchedRun::read_all() {
  while (next() != nullptr) {
  }
}

void WatchedRun::take(const Event& event) {
  StreamState& stream = streams_[event.stream.number()];
  coverage_.streams = static_cast<int>(streams_.size());
  if (const Op* op = event.op()) {
    ++coverage_.ops;
    coverage_.replays += op->replays;
  } else if (const auto* probe = event.as<Probe>()) {
    take_probe(*probe, event.stream);
  } else if (const auto* end = event.as<StepEnd>()) {
    using enum StepEnd::Update;
    ++stream.steps;
    has_updated_ = has_updated_ || end->update == Made;
    if (stream.kept != 0) stream.final_kept = std::exchange(stream.kept, 0);
    if (event.stream.number() == streams_.begin()->first) {
      step_seconds_.push_back(end->seconds);
      coverage_.skipped_steps += end->update == Skipped ? 1 : 0;
      if (end->update != NotDue) coverage_.not_seen.erase(kNoUpdate);
      if (end->update == NotDue && stream.steps == 1) coverage_.not_seen.insert(kNoUpdate);
    }
  } else if (const auto* invalid = event.as<Invalid>()) {
    invalid_.push_back(finding_at(FindingKind::Invalid, *invalid->site, event));
    invalid_.back().cause = invalid->cause;
    invalid_.back().fix.advice = "mend the data or the op that gave it this index or size";
    invalid_.back().began_with = invalid->began_with;
  } else if (const auto* unseen = event.as<Unseen>()) {
    coverage_.not_seen.insert(unseen->what);
  }
  for (Watcher* watcher : watchers_) watcher->on(event, run_->inspector());
}

void WatchedRun::take_probe(const Probe& probe, Stream stream) {
  if (!probe.is_compared) return;
  ++coverage_.probes;
  has_gate_ = has_gate_ || probe.part == Part::Gradient || probe.name == kLossScaleName;
  ProbedTensor probed{probe.name, probe.part, content_of(probe, stream)};
  // A sum, because threads may report in any order.
  history_.back() += probed.content;
  if (probe.phase == Phase::Init && history_.size() == 1) initial_ += probed.content;
  if (probe.part == Part::Loss) {
    if (stream.number() == streams_.begin()->first) {
      losses_.push_back(*(loss_ = probe.value));
    } else if (probe.is_averaged && !losses_.empty()) {
      loss_ = losses_.back() += (probe.value - losses_.back()) / (stream.number() + 1);
    }
  } else if (probe.found == Found::AtBoundary && probe.part != Part::Gradient && probe.phase != Phase::Init &&
             probe.phase != Phase::Reduce) {
    // A program's results have no names, so a model's leave theirs out and give the same fingerprint.
    streams_[stream.number()].kept +=
        probe.part == Part::Result ? content_of({"", probe.tensor, probe.part}, stream) : probed.content;
    Inspector* inspector = keeps_values_ && probe.part == Part::Parameter ? run_->inspector() : nullptr;
    if (inspector != nullptr) probed.value = inspector->operand(0);
  }
  constexpr size_t kMostKept = 1 << 16;  // A program without an optimizer is one endless step.
  if (probes_.size() < kMostKept) probes_.push_back(std::move(probed));
}

bool WatchedRun::retraces(const WatchedRun& other) const {
  const int64_t skipped = first_step_ - other.first_step_;
  if (history_.empty() || skipped < 0 || skipped + history_.size() > other.history_.size()) return false;
  return history_[0] - (skipped > 0 ? initial_ : 0) == other.history_[skipped] &&
         std::equal(history_.begin() + 1, history_.end(), other.history_.begin() + skipped + 1);
}

int64_t WatchedRun::steps_of_all_streams() const {
  int64_t steps = 0;
  for (const auto& [rank, stream] : streams_) steps += stream.steps;
  return steps;
}

RunSummary WatchedRun::summary() const {
  const Outcome ended = outcome();
  RunSummary summary{.losses = losses_, .first_step = first_step_};
  describe_side(ended, summary);
  if (ended.uncovered) summary.uncovered_ops.emplace(ended.uncovered->begin(), ended.uncovered->end());
  for (const auto& [rank, stream] : streams_) {
    summary.steps = std::max(summary.steps, stream.steps);
    if (stream.steps > 0) summary.fingerprint = summary.fingerprint.value_or(0) + stream.final_kept;
  }
  if (!step_seconds_.empty()) {
    std::vector<double> seconds = step_seconds_;
    const auto middle = seconds.begin() + (std::ssize(seconds) - 1) / 2;
    std::ranges::nth_element(seconds, middle);
    summary.step_seconds = *middle;
  }
  return summary;
}

std::string flaw_of(const WatchedRun& run, const RunSettings& settings) {
  if (std::string failure = run.outcome().failure; !failure.empty()) return failure;
  if (std::string unfinished = run.outcome().unfinished; !unfinished.empty()) return unfinished;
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

std::optional<Divergence> read_in_lockstep(const std::vector<WatchedRun*>& runs, ComparisonWatcher* figures) {
  for (WatchedRun* run : runs) {
    run->keep_values();
    if (figures != nullptr) figures->watch(*run);
  }
  const WatchedRun& first = *runs.front();
  const WatchedRun* parted = nullptr;
  Divergence divergence;
  for (bool more = true; more;) {
    more = false;
    for (WatchedRun* run : runs) more = run->read_step() || more;
    for (size_t i = 1; figures != nullptr && i < runs.size(); ++i) figures->compare_probes(first, *runs[i]);
    for (const WatchedRun* run : runs) {
      const bool as_long = run->history().size() == first.history().size();
      if (parted != nullptr ||
          (as_long && (first.history().empty() || run->history().back() == first.history().back()))) {
        continue;
      }
      parted = run;
      divergence.step = std::max(run->step(), first.step());
      if (as_long) divergence.tensors = differing_tensors(first, *run);
    }
    if (parted == nullptr || parted->step() != first.step()) continue;
    // Steps ever further apart, and the last.
    const auto since = static_cast<uint64_t>(first.step() - divergence.step);
    const bool is_new = divergence.growth.empty() || divergence.growth.back().step != first.step();
    if (is_new && (since == 0 || std::has_single_bit(since) || !more)) {
      divergence.growth.push_back(gap_of(first, *parted));
    }
  }
  return parted != nullptr ? std::optional(divergence) : std::nullopt;
}

}  // namespace detcheck
