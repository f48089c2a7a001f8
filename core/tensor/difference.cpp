#include "core/tensor/difference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace detcheck {
namespace {

// An element's place among all the values of its type, in their order.
__int128 rank_of(const Tensor& tensor, int64_t position) {
  if (!is_float(tensor.dtype())) return static_cast<__int128>(tensor.at(position));
  const size_t width = size_of(tensor.dtype());
  uint64_t bits = 0;
  std::memcpy(&bits, tensor.bytes() + position * width, width);
  const uint64_t sign = uint64_t{1} << (8 * width - 1);
  return (bits & sign) != 0 ? -static_cast<__int128>(bits ^ sign) : bits;
}

}  // namespace

double Difference::relative() const {
  return first == second ? 0 : std::abs(first - second) / std::max(std::abs(first), std::abs(second));
}

Difference difference_of(const Tensor& first, const Tensor& second) {
  Difference difference{.total = first.size(), .dtype = first.dtype()};
  double widest = -1;
  int64_t worst = 0;
  visit_dtype(first.dtype(), [&]<class T>(std::type_identity<T>) {
    for (int64_t i = 0; i < first.size(); ++i) {
      if (std::memcmp(first.bytes() + i * sizeof(T), second.bytes() + i * sizeof(T), sizeof(T)) == 0)
        continue;
      const double a = first.at(i);
      const double b = second.at(i);
      if (std::isnan(a) && std::isnan(b)) continue;
      ++difference.differing;
      const double gap = std::isnan(a - b) ? std::numeric_limits<double>::infinity() : std::abs(a - b);
      if (gap > widest) {
        widest = gap;
        worst = i;
      }
    }
  });
  if (difference.differing == 0) return difference;

  difference.worst = coordinates_of(worst, first.shape());
  difference.first = first.at(worst);
  difference.second = second.at(worst);
  if (!std::isnan(difference.first) && !std::isnan(difference.second)) {
    const __int128 apart = rank_of(first, worst) - rank_of(second, worst);
    difference.ulps = static_cast<int64_t>(
        std::min<__int128>(apart < 0 ? -apart : apart, std::numeric_limits<int64_t>::max()));
  }
  return difference;
}

}  // namespace detcheck
