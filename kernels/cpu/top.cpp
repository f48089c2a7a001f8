#include <numeric>
#include <vector>

#include "kernels/common/ranking.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

constexpr int64_t kStrip = 256;

// For `width` neighbouring lines at once.
template <class T>
DETCHECK_INLINE void find_best(const T* lines, int64_t n, int64_t inner, int64_t width, bool largest,
                               int64_t* positions) {
  T best[kStrip];
  std::copy_n(lines, width, best);
  std::fill_n(positions, width, 0);
  for (int64_t i = 1; i < n; ++i) {
    for (int64_t j = 0; j < width; ++j) {
      const T value = lines[i * inner + j];
      const bool wins = outranks(value, best[j], largest);
      best[j] = wins ? value : best[j];
      positions[j] = wins ? i : positions[j];
    }
  }
}

template <class T>
void top_one(Machine& machine, const Tensor& tensor, bool largest, const Tensor& result) {
  const int64_t n = tensor.shape()[1];
  const int64_t inner = tensor.shape()[2];
  const int64_t strips = divide_up(inner, kStrip);
  const auto loop = compiled_for<find_best<T>>(machine.isa);
  machine.pool.run_ranges(
      tensor.shape()[0] * strips, grain_of(n * std::min(inner, kStrip)), [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t outer = task / strips;
          const int64_t first = task % strips * kStrip;
          loop(tensor.data<T>() + outer * n * inner + first, n, inner, std::min(kStrip, inner - first),
               largest, result.data<int64_t>() + outer * inner + first);
        }
      });
}

template <class T>
void top_several(Machine& machine, const Tensor& tensor, bool largest, const Tensor& result) {
  const int64_t n = tensor.shape()[1];
  const int64_t inner = tensor.shape()[2];
  const int64_t count = result.shape()[1];
  machine.pool.run_ranges(tensor.shape()[0] * inner, grain_of(n), [&](int64_t begin, int64_t end) {
    std::vector<int64_t> order(n);
    for (int64_t line = begin; line < end; ++line) {
      const T* values = tensor.data<T>() + line / inner * n * inner + line % inner;
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int64_t a, int64_t b) {
        return a < b ? !outranks(values[b * inner], values[a * inner], largest)
                     : outranks(values[a * inner], values[b * inner], largest);
      });
      int64_t* positions = result.data<int64_t>() + line / inner * count * inner + line % inner;
      for (int64_t i = 0; i < count; ++i) positions[i * inner] = order[i];
    }
  });
}

}  // namespace

Tensor top(Machine& machine, const Tensor& tensor, int64_t count, bool largest) {
  Tensor result = Tensor::uninitialized(DType::Int64, {tensor.shape()[0], count, tensor.shape()[2]});
  if (result.size() == 0) return result;
  visit_number("top", tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    (count == 1 ? top_one<T> : top_several<T>)(machine, tensor, largest, result);
  });
  return result;
}

}  // namespace detcheck::cpu
