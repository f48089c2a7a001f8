#include "core/tensor/difference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

namespace detcheck {
namespace {

// An element's place among all the values of its type, in their order.
__int128 rank_of(const Tensor& tensor, int64_t position) {
  if (tensor.dtype() == DType::Int64) return tensor.data<int64_t>()[position];
  if (!is_float(tensor.dtype())) return static_cast<__int128>(tensor.at(position));
  const size_t width = size_of(tensor.dtype());
  uint64_t bits = 0;
  std::memcpy(&bits, tensor.bytes() + position * width, width);
  const uint64_t sign = uint64_t{1} << (8 * width - 1);
  return (bits & sign) != 0 ? -static_cast<__int128>(bits ^ sign) : bits;
}

int64_t ulps_between(const Tensor& first, const Tensor& second, int64_t position) {
  const __int128 apart = rank_of(first, position) - rank_of(second, position);
  return static_cast<int64_t>(
      std::min<__int128>(apart < 0 ? -apart : apart, std::numeric_limits<int64_t>::max()));
}

void count_in(std::vector<int64_t>& histogram, uint64_t ulps) {
  const size_t bins = std::bit_width(ulps);
  if (histogram.size() < bins) histogram.resize(bins);
  if (bins > 0) ++histogram[bins - 1];
}

struct Candidate {
  double gap = 0;
  int64_t position = 0;
  int64_t ulps = 0;
};

// Of equal gaps the first stays ahead.
void keep_if_wide(std::vector<Candidate>& widest, const Candidate& candidate) {
  constexpr size_t kMostKept = 8;
  if (widest.size() == kMostKept) {
    if (candidate.gap <= widest.back().gap) return;
    widest.pop_back();
  }
  widest.insert(std::ranges::upper_bound(widest, candidate.gap, std::greater(), &Candidate::gap), candidate);
}

}  // namespace

double Difference::relative() const {
  return first == second ? 0 : std::abs(first - second) / std::max(std::abs(first), std::abs(second));
}

Difference difference_of(const Tensor& first, const Tensor& second) {
  Difference difference{.total = first.size(), .dtype = first.dtype()};
  std::vector<Candidate> widest;
  visit_dtype(first.dtype(), [&]<class T>(std::type_identity<T>) {
    for (int64_t i = 0; i < first.size(); ++i) {
      if (std::memcmp(first.bytes() + i * sizeof(T), second.bytes() + i * sizeof(T), sizeof(T)) == 0)
        continue;
      const double a = first.at(i);
      const double b = second.at(i);
      if (std::isnan(a) && std::isnan(b)) continue;
      ++difference.differing;
      const double gap = std::isnan(a - b) ? std::numeric_limits<double>::infinity() : std::abs(a - b);
      const int64_t ulps = std::isnan(a) || std::isnan(b) ? 0 : ulps_between(first, second, i);
      count_in(difference.histogram, ulps);
      keep_if_wide(widest, {gap, i, ulps});
    }
  });
  if (widest.empty()) return difference;

  for (const auto& [gap, position, ulps] : widest) {
    difference.widest.push_back(
        {coordinates_of(position, first.shape()), first.at(position), second.at(position), ulps});
  }
  const ElementGap& worst = difference.widest.front();
  difference.worst = worst.element;
  difference.first = worst.first;
  difference.second = worst.second;
  difference.ulps = worst.ulps;
  return difference;
}

}  // namespace detcheck
