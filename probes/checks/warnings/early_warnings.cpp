#include "probes/checks/warnings/early_warnings.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <utility>

#include "core/base/text.h"

namespace detcheck {
namespace {

constexpr int64_t kShortestStall = 6;
// A healthy scale moves up and down by a few halvings, once it has found its level.
constexpr double kDeepestDip = 256;

constexpr double kLargestFloat16 = 65504;
constexpr uint16_t kMagnitude = 0x7fff;
constexpr uint16_t kInfinity = 0x7c00;
// Many tiny terms may vanish from a healthy gradient, such as those of unlikely classes.
constexpr double kHarmlessShare = 0.05;

std::span<const uint16_t> bits_in(const Tensor& tensor) {
  return {tensor.data<uint16_t>(), static_cast<size_t>(tensor.size())};
}

double largest_finite(const Tensor& tensor) {
  uint16_t largest = 0;
  for (const uint16_t bits : bits_in(tensor)) {
    const auto magnitude = static_cast<uint16_t>(bits & kMagnitude);
    largest = std::max<uint16_t>(largest, magnitude < kInfinity ? magnitude : 0);
  }
  return widen(Float16{largest});
}

Finding warning_at(const Event& event, FindingKind kind) {
  Finding finding = finding_at(kind, *event.op()->site, event);
  finding.severity = Severity::Warning;
  return finding;
}

}  // namespace

void LearningWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const auto* probe = event.as<Probe>();
  if (probe != nullptr && probe->part == Part::Parameter && !stream_) stream_ = event.stream.number();
  if (stream_ && event.stream.number() != *stream_) return;
  if (probe != nullptr) on_probe(*probe);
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

void LearningWatcher::end_step(StepEnd::Update update, int64_t step) {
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
  const std::optional<Finding> falling = falling_scale();
  return falling ? falling : stalled_weights();
}

void RangeWatcher::on(const Event& event, Inspector* inspector) {
  if (const auto* probe = event.as<Probe>(); probe != nullptr && probe->name == kLossScaleName)
    has_dynamic_scale_ = true;
  const Op* op = event.op();
  if (op == nullptr || inspector == nullptr || op->writes.empty() || op->writes[0].dtype != DType::Float16)
    return;
  const Tensor result = inspector->result(0);
  if (!result.has_storage()) return;
  watch_headroom(event, result);
  if (event.op()->site->phase == Phase::Backward) watch_underflow(event, *inspector, result);
}

void RangeWatcher::watch_headroom(const Event& event, const Tensor& result) {
  // A dynamic scale grows until the gradients are this large, on purpose.
  if (near_overflow_ || (has_dynamic_scale_ && event.op()->site->phase == Phase::Backward)) return;
  const double largest = largest_finite(result);
  // The type's own limit is a mask or a clamp, and an overflow that has happened is traced as one.
  if (2 * largest < kLargestFloat16 || largest == kLargestFloat16 || !event.op()->writes[0].digest.finite())
    return;
  near_overflow_ = warning_at(event, FindingKind::NearOverflow);
  near_overflow_->seen = fmt::format("an element of size {}", largest);
  near_overflow_->cause =
      fmt::format("float16 ends at {}, only {:.2f}x further", kLargestFloat16, kLargestFloat16 / largest);
  near_overflow_->fix.advice = event.op()->site->phase == Phase::Backward
                                   ? "lower the loss scale, or make it dynamic"
                                   : "scale the values down, keep this op in float32, or use bfloat16";
}

// The replay is slow, so steps are sampled ever more thinly.
void RangeWatcher::watch_underflow(const Event& event, Inspector& inspector, const Tensor& result) {
  const int64_t first = sampled_steps_.empty() ? event.step : *sampled_steps_.begin();
  if (event.step != first && !std::has_single_bit(static_cast<uint64_t>(event.step - first))) return;
  sampled_steps_.insert(event.step);
  const int64_t zeros =
      std::ranges::count(bits_in(result), 0, [](uint16_t bits) { return bits & kMagnitude; });
  if (underflow_steps_.contains(event.step) || 2 * zeros <= result.size()) return;

  const std::vector<Tensor> wide = event.op()->site->common_kernel == "cast"
                                       ? std::vector{inspector.operand(0)}
                                       : inspector.replay({}, Inspector::Mode::Float64);
  if (wide.empty() || !wide[0].has_storage()) return;
  int64_t nonzero = 0;
  int64_t lost = 0;
  double size = 0;
  double lost_size = 0;
  for (int64_t at = 0; at < result.size(); ++at) {
    const double magnitude = std::abs(wide[0].at(at));
    if (magnitude == 0 || !std::isfinite(magnitude)) continue;
    ++nonzero;
    size += magnitude;
    if (result.at(at) != 0) continue;
    ++lost;
    lost_size += magnitude;
  }
  if (2 * lost <= nonzero || lost_size <= kHarmlessShare * size) return;
  underflow_steps_.insert(event.step);
  if (underflow_) return;
  underflow_ = warning_at(event, FindingKind::Underflow);
  underflow_->seen = fmt::format("{} of {} become 0; they average {:.1e}", with_commas(lost),
                                 counted(nonzero, "nonzero element"), lost_size / static_cast<double>(lost));
  underflow_->cause = "the gradient is too small for float16, whose least value is 6e-08";
  underflow_->fix.advice = "scale the loss up, best with a dynamic scale, or use bfloat16";
}

std::vector<Finding> RangeWatcher::findings() const {
  std::vector<Finding> findings;
  if (near_overflow_) findings.push_back(*near_overflow_);
  if (2 * underflow_steps_.size() > sampled_steps_.size()) findings.push_back(*underflow_);
  return findings;
}

}  // namespace detcheck
