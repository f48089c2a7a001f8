#include "probes/checks/warnings/range.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/text.h"

namespace detcheck {
namespace {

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
