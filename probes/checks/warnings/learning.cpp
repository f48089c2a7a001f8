#include "probes/checks/warnings/learning.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/base/text.h"

namespace detcheck {
namespace {

constexpr int64_t kShortestStall = 6;
// A healthy scale moves up and down by a few halvings, once it has found its level.
constexpr double kDeepestDip = 256;

}  // namespace

void LearningWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const auto* probe = event.as<Probe>();
  if (probe != nullptr && probe->part == Part::Parameter && !stream_) stream_ = event.stream.number();
  if (stream_ && event.stream.number() != *stream_) return;
  if (probe != nullptr && probe->found == Found::AtBoundary) {
    on_probe(*probe);
    on_narrow_parameter(*probe, event.step);
  }
  if (const auto* end = event.as<StepEnd>()) end_step(end->update, event.step);
}

void LearningWatcher::on_probe(const Probe& probe) {
  const bool is_initial = probe.phase == Phase::Init;
  if (std::exchange(is_initial_, is_initial) && !is_initial)
    last_weights_ = std::exchange(weights_, std::nullopt);
  if (probe.part == Part::Parameter) {
    weights_ = weights_.value_or(0) + content_of(probe, {});
    is_finite_ = is_finite_ && probe.tensor.digest.nans == 0;
  } else if (probe.part == Part::Loss) {
    loss_ = probe.value;
    if (!first_loss_) first_loss_ = loss_;
  } else if (probe.name == kLossScaleName) {
    scale_ = probe.value;
  }
  has_optimizer_ = has_optimizer_ || probe.name.starts_with("optimizer.");
}

void LearningWatcher::on_narrow_parameter(const Probe& probe, int64_t step) {
  const TensorUse& tensor = probe.tensor;
  if (probe.part == Part::Gradient && !probe.is_frozen && tensor.digest.finite() && !is_all_zero(tensor))
    pulled_.insert(probe.name.substr(probe.name.find(':') + 1));
  if (probe.part != Part::Parameter || (tensor.dtype != DType::Float16 && tensor.dtype != DType::BFloat16))
    return;
  NarrowParameter& parameter = narrow_[probe.name];
  parameter.dtype = *tensor.dtype;
  if (std::exchange(parameter.content, content_of(tensor)) != content_of(tensor)) {
    parameter.longest_pause = std::max(parameter.longest_pause, parameter.pause.steps + 1);
    parameter.pause = {};
  } else if (probe.phase == Phase::Update && pulled_.contains(probe.name) && parameter.pause.steps++ == 0) {
    parameter.pause.first_step = step;
  }
}

std::optional<Finding> LearningWatcher::stalled_parameters() const {
  Finding finding{.kind = FindingKind::Stalled,
                  .severity = Severity::Warning,
                  .site = {.node = "some parameters", .phase = Phase::Update}};
  const NarrowParameter* first = nullptr;
  for (const auto& [name, parameter] : narrow_) {
    // While no parameter changes, the cause is another.
    if (parameter.pause.steps - pause_.steps <
        std::max(kShortestStall, 3 * (parameter.longest_pause + longest_pause_ - 1)))
      continue;
    finding.tensors.push_back(name);
    if (first == nullptr || parameter.pause.steps > first->pause.steps) first = &parameter;
  }
  if (first == nullptr) return std::nullopt;
  finding.step = first->pause.first_step;
  finding.seen = fmt::format("no change in {}, though they have gradients and other parameters move",
                             counted(first->pause.steps, "update"));
  finding.cause =
      fmt::format("each update is too small for {} beside the value that it is added to, and rounds away",
                  name_of(first->dtype));
  finding.fix.advice =
      "keep these parameters in float32 and use autocast, or give the optimizer float32 copies";
  return finding;
}

void LearningWatcher::end_step(StepEnd::Update update, int64_t step) {
  pulled_.clear();
  const bool is_skipped = update != StepEnd::Update::Made;
  if (scale_ && !is_skipped && *scale_ >= working_scale_) {
    working_scale_ = *scale_;
    working_step_ = step;
  }
  const std::optional<uint64_t> before = std::exchange(last_weights_, std::exchange(weights_, std::nullopt));
  has_optimizer_ = has_optimizer_ || is_skipped;
  if (update == StepEnd::Update::NotDue) return;
  if (!before || before != last_weights_) {
    has_changed_ = has_changed_ || (before && last_weights_);
    longest_pause_ = std::max(longest_pause_, pause_.steps + 1);
    pause_ = {};
    return;
  }
  if (pause_.steps++ == 0) pause_.first_step = step;
  pause_.skipped += is_skipped ? 1 : 0;
  pause_.loss_sum += loss_;
}

std::optional<Finding> LearningWatcher::falling_scale() const {
  if (!scale_ || (*scale_ >= 1 && *scale_ * kDeepestDip > working_scale_) || *scale_ == working_scale_) {
    return std::nullopt;
  }
  const bool has_worked = working_scale_ > 0;
  return Finding{
      .kind = FindingKind::FallingScale,
      .severity = Severity::Warning,
      .site = {.node = std::string(kLossScaleName), .phase = Phase::Update},
      .step = has_worked ? working_step_ + 1 : pause_.first_step,
      .seen = has_worked ? fmt::format("it has fallen from {:g} to {:g}", working_scale_, *scale_)
                         : fmt::format("it has fallen to {:g}, and no update has been made", *scale_),
      .cause = "the gradients go on overflowing as the scale falls, so updates are skipped",
      .fix = {"look for a NaN or Inf that does not depend on the scale, or for gradients that explode"}};
}

std::optional<Finding> LearningWatcher::stalled_weights() const {
  // Accumulating by hand makes regular pauses.
  if (!(has_optimizer_ || has_changed_) || pause_.steps < std::max(kShortestStall, 3 * longest_pause_)) {
    return std::nullopt;
  }
  const bool is_skipping = pause_.skipped == pause_.steps;
  const double loss = pause_.loss_sum / static_cast<double>(pause_.steps);
  const double start = first_loss_.value_or(0);
  const bool has_converged = has_changed_ && loss < start - std::abs(start) / 2;
  if (!is_skipping && has_converged) return std::nullopt;
  return Finding{
      .kind = FindingKind::Stalled,
      .severity = Severity::Warning,
      .site = {.node = "the weights", .phase = Phase::Update},
      .step = pause_.first_step,
      .seen = fmt::format("no parameter changed in the last {}", counted(pause_.steps, "update")),
      .cause = is_skipping ? "every one of them was skipped"
                           : "the updates are zero, withheld, or too small for the parameters' type",
      .fix = {is_skipping ? "find what keeps the gate shut, such as a NaN that an accumulator has kept"
                          : "check the learning rate, the gradients and the parameters' type"}};
}

std::optional<Finding> LearningWatcher::finding() const {
  // Weights that are NaN stop changing too, and have a finding of their own.
  if (!is_finite_) return std::nullopt;
  for (const std::optional<Finding>& finding : {falling_scale(), stalled_weights(), stalled_parameters()}) {
    if (finding) return finding;
  }
  return std::nullopt;
}

}  // namespace detcheck
