#include "probes/checks/compare/rounding.h"

#include <algorithm>
#include <cmath>

namespace detcheck {
namespace {

using Mode = Inspector::Mode;

double epsilon_of(DType dtype) {
  constexpr std::array kEpsilons = {0x1p-23, 0x1p-52, 0x1p-10, 0x1p-7};
  return kEpsilons[static_cast<size_t>(dtype)];
}

double smallest_normal_of(DType dtype) {
  constexpr std::array kSmallest = {0x1p-126, 0x1p-1022, 0x1p-14, 0x1p-126};
  return kSmallest[static_cast<size_t>(dtype)];
}

// The op in float64, with each element of its float operands changed.
std::vector<Tensor> replay_with(const Op& op, Inspector& inspector, double (*change)(double)) {
  std::vector<Tensor> substitutes(op.reads.size());
  for (size_t i = 0; i < substitutes.size(); ++i) {
    const Tensor operand = inspector.operand(i);
    if (!operand.has_storage() || !is_float(operand.dtype())) continue;
    std::vector<double> values(operand.size());
    for (int64_t at = 0; at < operand.size(); ++at) values[at] = change(operand.at(at));
    substitutes[i] = Tensor::from_doubles(operand.dtype(), operand.shape(), values);
  }
  return inspector.replay(substitutes, Mode::Float64);
}

// NaN where the replay gave nothing.
double element(const std::vector<Tensor>& results, size_t write, int64_t at) {
  const bool has_it = write < results.size() && results[write].has_storage() && at < results[write].size();
  return has_it ? results[write].at(at) : std::nan("");
}

double magnitude(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

double gap_between(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? HUGE_VAL : std::abs(a - b);
}

// A sum of n terms, in any order, is within n * epsilon * (the sum of their sizes) of the true one. The op
// itself gives both factors in float64: on operands of 1 it counts its terms, and on absolute values it adds
// their sizes.
class RoundingBound {
 public:
  RoundingBound(const Op& op, Inspector& inspector)
      : truths_(inspector.replay({}, Mode::Float64)),
        sizes_(replay_with(op, inspector, [](double x) { return std::abs(x); })),
        doubled_(replay_with(op, inspector, [](double x) { return 2 * std::abs(x); })),
        counts_(replay_with(op, inspector, [](double /*x*/) { return 1.0; })) {
    for (const TensorUse& read : op.reads) largest_read_ = std::max(largest_read_, element_count(read.shape));
  }

  bool covers(size_t write, const Tensor& own, const Tensor& other) const {
    const DType dtype = own.dtype();
    if (!is_float(dtype)) return false;
    double least_size = smallest_normal_of(dtype);
    double least_terms = 0;
    // Any other op may cancel terms that the replays do not show, as one that normalises does.
    if (!is_sum_of_products(write, own.size())) {
      for (int64_t at = 0; at < own.size(); ++at) least_size = std::max(least_size, magnitude(own.at(at)));
      least_terms = static_cast<double>(largest_read_) / static_cast<double>(own.size());
    }
    // A GPU's float32 atomics flush denormals.
    const double flushed = dtype == DType::Float32 ? smallest_normal_of(dtype) : 0;
    for (int64_t at = 0; at < own.size(); ++at) {
      const double gap = gap_between(own.at(at), other.at(at));
      if (gap == 0) continue;
      const double size = magnitude(element(sizes_, write, at));
      const double factors = magnitude(std::log2(element(doubled_, write, at) / size));
      double terms = std::max(magnitude(element(counts_, write, at)) + factors, least_terms);
      // The worst case would excuse anything in 16 bits.
      if (is_half(dtype)) terms = std::min(terms, 2 * std::sqrt(terms));
      if (gap > (terms + 8) * (epsilon_of(dtype) * std::max(size, least_size) + flushed)) return false;
    }
    return true;
  }

  std::optional<SideErrors> errors(size_t write, const Tensor& own, const Tensor& other) const {
    const bool is_narrow = is_float(own.dtype()) && own.dtype() != DType::Float64;
    if (!is_narrow || write >= truths_.size() || !truths_[write].has_storage()) return std::nullopt;
    SideErrors errors;
    double largest = smallest_normal_of(own.dtype());
    for (int64_t at = 0; at < own.size(); ++at) {
      const double truth = element(truths_, write, at);
      largest = std::max(largest, magnitude(truth));
      if (gap_between(own.at(at), other.at(at)) == 0) continue;
      errors.first = std::max(errors.first, gap_between(own.at(at), truth));
      errors.second = std::max(errors.second, gap_between(other.at(at), truth));
    }
    return SideErrors{errors.first / largest, errors.second / largest};
  }

 private:
  // Such an op counts whole terms, grows at least as fast as its operands, and is largest when none cancel.
  bool is_sum_of_products(size_t write, int64_t count) const {
    constexpr double kSlack = 1 + 0x1p-40;
    for (int64_t at = 0; at < count; ++at) {
      const double size = element(sizes_, write, at);
      const double doubled = element(doubled_, write, at);
      const double terms = element(counts_, write, at);
      const bool fits = std::isfinite(doubled) && kSlack * doubled >= 2 * size &&
                        kSlack * size >= std::abs(element(truths_, write, at)) &&
                        terms == std::floor(terms) && (terms > 0 || size == 0);
      if (!fits) return false;
    }
    return true;
  }

  std::vector<Tensor> truths_;
  std::vector<Tensor> sizes_;
  std::vector<Tensor> doubled_;
  std::vector<Tensor> counts_;
  int64_t largest_read_ = 1;
};

}  // namespace

std::optional<SideGap> measure_gap(const Op& op, Inspector& inspector) {
  const std::vector<Tensor> others = inspector.replay({}, Mode::OtherSide);
  std::optional<RoundingBound> bound;
  std::optional<SideGap> gap;
  for (size_t i = 0; i < std::min(others.size(), op.writes.size()); ++i) {
    const Tensor own = inspector.result(i);
    if (!own.has_storage() || !others[i].has_storage()) continue;
    if (own.shape() != others[i].shape() || own.dtype() != others[i].dtype()) return std::nullopt;
    const Difference difference = difference_of(own, others[i]);
    if (difference.differing == 0) continue;
    if (!bound) bound.emplace(op, inspector);
    const bool is_rounding = bound->covers(i, own, others[i]);
    if (!gap || !is_rounding) gap = {difference, is_rounding, bound->errors(i, own, others[i])};
    if (!is_rounding) break;
  }
  return gap;
}

}  // namespace detcheck
