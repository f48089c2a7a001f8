#include "probes/checks/reading/watched_run.h"

#include <algorithm>
#include <utility>

#include "core/base/hash.h"
#include "core/base/interrupt.h"

namespace detcheck {

constexpr const char* kNoUpdate = "any update: the run ends before `accumulate` steps have passed";

uint64_t content_of(const TensorUse& tensor) {
  uint64_t content = tensor.digest.fingerprint;
  for (const int64_t size : tensor.shape) content = hash_combine(content, size);
  return hash_combine(content, tensor.dtype ? static_cast<uint64_t>(*tensor.dtype) + 1 : 0);
}

namespace {

uint64_t content_of_probe(const Event& probe, uint64_t name) {
  return hash_combine(hash_combine(content_of(probe.reads[0]) + name, static_cast<uint64_t>(probe.part)),
                      probe.stream);
}

}  // namespace

uint64_t content_of_probe(const Event& probe) { return content_of_probe(probe, probe.arguments); }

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
  Stream& stream = streams_[event.stream];
  coverage_.streams = static_cast<int>(streams_.size());
  switch (event.kind) {
    case Event::Kind::Op:
      ++coverage_.ops;
      coverage_.replays += event.replays;
      break;
    case Event::Kind::Probe:
      if (!event.is_abandoned_loss()) take_probe(event);
      break;
    case Event::Kind::StepEnd:
      ++stream.steps;
      has_updated_ = has_updated_ || !event.skipped;
      if (stream.kept != 0) stream.final_kept = std::exchange(stream.kept, 0);
      if (event.stream == streams_.begin()->first) {
        step_seconds_.push_back(event.seconds);
        coverage_.skipped_steps += event.skipped && !event.accumulates ? 1 : 0;
        if (!event.accumulates) coverage_.not_seen.erase(kNoUpdate);
        if (event.accumulates && stream.steps == 1) coverage_.not_seen.insert(kNoUpdate);
      }
      break;
    case Event::Kind::Invalid:
      invalid_.push_back({.kind = FindingKind::Invalid,
                          .site = *event.site,
                          .step = event.step,
                          .stream = event.stream,
                          .cause = event.text,
                          .fix = {"mend the data or the op that gave it this index or size"}});
      invalid_.back().site.note.clear();
      invalid_.back().began_with = event.began_with;
      break;
    case Event::Kind::Unseen:
      coverage_.not_seen.insert(event.text);
      break;
    case Event::Kind::Release:
      break;
  }
  for (Watcher* watcher : watchers_) watcher->on(event, run_->inspector());
}

void WatchedRun::take_probe(const Event& event) {
  ++coverage_.probes;
  has_gate_ = has_gate_ || event.part == Part::Gradient || event.text == kLossScaleName;
  ProbedTensor probe{event.text, event.part, event.stream, content_of_probe(event)};
  // A sum, because threads may report in any order.
  history_.back() += probe.content;
  if (event.phase == Phase::Init && history_.size() == 1) initial_ += probe.content;
  if (event.part == Part::Loss) {
    if (event.stream == streams_.begin()->first) {
      losses_.push_back(*(loss_ = event.value));
    } else if (event.replicated && !losses_.empty()) {
      loss_ = losses_.back() += (event.value - losses_.back()) / (event.stream + 1);
    }
  } else if (event.part != Part::Gradient && event.phase != Phase::Init && event.phase != Phase::Reduce) {
    // A program's results have no names, so a model's leave theirs out and give the same fingerprint.
    streams_[event.stream].kept += event.part == Part::Result ? content_of_probe(event, 0) : probe.content;
    Inspector* inspector = keeps_values_ && event.part == Part::Parameter ? run_->inspector() : nullptr;
    if (inspector != nullptr) probe.value = inspector->operand(0);
  }
  constexpr size_t kMostKept = 1 << 16;  // A program without an optimizer is one endless step.
  if (probes_.size() < kMostKept) probes_.push_back(std::move(probe));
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
  RunSummary summary{ended.device, ended.kernels, ended.isa, ended.threads, 0, losses_};
  summary.first_step = first_step_;
  if (ended.environment.contains("gpu")) summary.gpu = ended.environment.at("gpu");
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

}  // namespace detcheck
