#include "probes/checks/warnings/ranges.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/text.h"

namespace detcheck {
namespace {

constexpr uint16_t kMagnitude = 0x7fff;
constexpr uint16_t kInfinity = 0x7c00;
// Many tiny terms may vanish from a healthy gradient, such as those of unlikely classes.
constexpr double kHarmlessShare = 0.05;
// A mask stays this near to its value when scores are added to it, and a cast to its limit when it rounds.
constexpr double kNearby = 0.02;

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
  if (op == nullptr || op->writes.empty() || op->site->origin == Origin::Allocation) return;
  const std::optional<NarrowType> type = narrow_type_of(op->writes[0]);
  const bool can_measure = !op->range && inspector != nullptr && op->writes[0].dtype == DType::Float16;
  const std::optional<Range> range = can_measure ? measure(event, *inspector) : op->range;
  if (!type || !range) return;
  watch_headroom(event, *range, *type);
  if (range->is_sampled) watch_underflow(event, *range, *type);
}

std::optional<Range> RangeWatcher::measure(const Event& event, Inspector& inspector) const {
  const Tensor result = inspector.result(0);
  if (!result.has_storage()) return std::nullopt;
  // The replay is slow, so steps are sampled ever more thinly.
  const int64_t first = sampled_steps_.empty() ? event.step : *sampled_steps_.begin();
  const bool is_due = event.step == first || std::has_single_bit(static_cast<uint64_t>(event.step - first));
  Range range{largest_finite(result), is_due && event.op()->site->phase == Phase::Backward};
  if (!range.is_sampled || underflow_steps_.contains(event.step)) return range;
  const int64_t zeros =
      std::ranges::count(bits_in(result), 0, [](uint16_t bits) { return bits & kMagnitude; });
  if (2 * zeros <= result.size()) return range;
  const std::vector<Tensor> wide = event.op()->site->common_kernel == "cast"
                                       ? std::vector{inspector.operand(0)}
                                       : inspector.replay({}, Inspector::Mode::Float64);
  for (int64_t at = 0; !wide.empty() && wide[0].has_storage() && at < result.size(); ++at) {
    const double magnitude = std::abs(wide[0].at(at));
    if (magnitude == 0 || !std::isfinite(magnitude)) continue;
    ++range.nonzero;
    range.size += magnitude;
    if (result.at(at) != 0) continue;
    ++range.lost;
    range.lost_size += magnitude;
  }
  return range;
}

void RangeWatcher::watch_headroom(const Event& event, const Range& range, const NarrowType& type) {
  const Op& op = *event.op();
  const bool is_gradient = op.site->phase == Phase::Backward;
  std::optional<Finding>& finding = is_gradient ? large_gradient_ : large_value_;
  // An overflow that has happened is traced as one.
  if (finding || 2 * range.largest < type.largest || !op.writes[0].digest.finite()) return;
  constexpr std::array kFilling = {"overwrite", "where"};
  const bool is_filled = (op.reads.empty() && op.site->origin != Origin::Data) ||
                         std::ranges::count(kFilling, op.site->common_kernel) > 0;
  // The type's own limit is a mask, a clamp, or the aim of a scale.
  const bool is_limit = range.largest >= type.largest && range.largest <= type.largest * (1 + kNearby);
  if (is_filled || is_limit) masks_.insert(std::min(range.largest, type.largest));
  if (std::ranges::any_of(masks_, [&](double mask) { return std::abs(range.largest / mask - 1) <= kNearby; }))
    return;

  finding = warning_at(event, FindingKind::NearOverflow);
  finding->seen = fmt::format("an element of size {}", static_cast<float>(range.largest));
  finding->cause =
      range.largest > type.largest
          ? fmt::format("{} ends at {}, so the cast cuts it down to that", type.name, type.largest)
          : fmt::format("{} ends at {}, only {:.2f}x further", type.name, type.largest,
                        type.largest / range.largest);
  finding->fix.advice = !op.writes[0].dtype ? "scale the values by their largest size before the cast"
                        : is_gradient       ? "lower the loss scale, or make it dynamic"
                                      : "scale the values down, keep this op in float32, or use bfloat16";
}

void RangeWatcher::watch_underflow(const Event& event, const Range& range, const NarrowType& type) {
  sampled_steps_.insert(event.step);
  if (2 * range.lost <= range.nonzero || range.lost_size <= kHarmlessShare * range.size) return;
  underflow_steps_.insert(event.step);
  if (underflow_) return;
  underflow_ = warning_at(event, FindingKind::Underflow);
  underflow_->seen = fmt::format("{} of {} become 0; they average {:.1e}", with_commas(range.lost),
                                 counted(range.nonzero, "nonzero element"),
                                 range.lost_size / static_cast<double>(range.lost));
  underflow_->cause =
      fmt::format("the gradient is too small for {}, whose least value is {:.0e}", type.name, type.least);
  underflow_->fix.advice = "scale the loss up, best with a dynamic scale, or use bfloat16";
}

std::vector<Finding> RangeWatcher::findings() const {
  std::vector<Finding> findings;
  if (large_value_) findings.push_back(*large_value_);
  // A dynamic scale grows until the gradients are this large, on purpose.
  if (large_gradient_ && !large_value_ && !has_dynamic_scale_) findings.push_back(*large_gradient_);
  if (2 * underflow_steps_.size() > sampled_steps_.size()) findings.push_back(*underflow_);
  return findings;
}

}  // namespace detcheck
