#include "probes/checks/rounding.h"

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
std::vector<Tensor> replay_with(const Event& event, Inspector& inspector, double (*change)(double)) {
  std::vector<Tensor> substitutes(event.reads.size());
  for (size_t i = 0; i < substitutes.size(); ++i) {
    const Tensor operand = inspector.operand(i);
    if (!operand.has_storage() || !is_float(operand.dtype())) continue;
    std::vector<double> values(operand.size());
    for (int64_t at = 0; at < operand.size(); ++at) values[at] = change(operand.at(at));
    substitutes[i] = Tensor::from_doubles(operand.dtype(), operand.shape(), values);
  }
  return inspector.replay(substitutes, Mode::Float64);
}

double magnitude(const std::vector<Tensor>& results, size_t write, int64_t at) {
  const bool has_it = write < results.size() && results[write].has_storage() && at < results[write].size();
  return has_it && std::isfinite(results[write].at(at)) ? std::abs(results[write].at(at)) : 0;
}

// A sum of n terms, in any order, is within n * epsilon * (the sum of their sizes) of the true one. The op
// itself gives both factors: on operands of 1 it counts its terms, and on absolute values it adds their
// sizes.
class RoundingBound {
 public:
  RoundingBound(const Event& event, Inspector& inspector)
      : sizes_(replay_with(event, inspector, [](double x) { return std::abs(x); })),
        counts_(replay_with(event, inspector, [](double /*x*/) { return 1.0; })) {
    for (const TensorUse& read : event.reads)
      largest_read_ = std::max(largest_read_, element_count(read.shape));
  }

  bool covers(size_t write, const Tensor& own, const Tensor& other) const {
    if (!is_float(own.dtype())) return false;
    // An op that normalises cancels terms that the two replays do not show.
    double largest = smallest_normal_of(own.dtype());
    for (int64_t at = 0; at < own.size(); ++at) {
      if (std::isfinite(own.at(at))) largest = std::max(largest, std::abs(own.at(at)));
    }
    const double terms_each = static_cast<double>(largest_read_) / static_cast<double>(own.size());
    for (int64_t at = 0; at < own.size(); ++at) {
      const double a = own.at(at);
      const double b = other.at(at);
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      double terms = std::max(magnitude(counts_, write, at), terms_each);
      // The worst case would excuse anything in 16 bits.
      if (is_half(own.dtype())) terms = std::min(terms, 2 * std::sqrt(terms));
      const double size = std::max(magnitude(sizes_, write, at), largest);
      const bool within = std::abs(a - b) <= epsilon_of(own.dtype()) * (terms + 8) * size;
      if (!within) return false;
    }
    return true;
  }

 private:
  std::vector<Tensor> sizes_;
  std::vector<Tensor> counts_;
  int64_t largest_read_ = 1;
};

}  // namespace

std::optional<SideGap> measure_gap(const Event& event, Inspector& inspector) {
  const std::vector<Tensor> others = inspector.replay({}, Mode::OtherSide);
  std::optional<RoundingBound> bound;
  std::optional<SideGap> gap;
  for (size_t i = 0; i < std::min(others.size(), event.writes.size()); ++i) {
    const Tensor own = inspector.result(i);
    if (!own.has_storage() || !others[i].has_storage()) continue;
    if (own.shape() != others[i].shape() || own.dtype() != others[i].dtype()) return std::nullopt;
    const Difference difference = difference_of(own, others[i]);
    if (difference.differing == 0) continue;
    if (!bound) bound.emplace(event, inspector);
    const bool is_rounding = bound->covers(i, own, others[i]);
    if (!gap || !is_rounding) gap = {difference, is_rounding};
    if (!is_rounding) break;
  }
  return gap;
}

}  // namespace detcheck
