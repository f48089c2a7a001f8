#include <vector>

#include "kernels/cpu/fold.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

using order::kSumChunk;

// Each row belongs to one thread, and its exponentials are summed as a reduction would sum them.
// The logarithm counts the peaks apart, or their 1 would round away all that a confident row has beside it.
template <class T>
DETCHECK_INLINE void softmax_rows(const T* x, T* y, int64_t rows, int64_t n, bool logarithm, T* chunk_sums) {
  for (int64_t row = 0; row < rows; ++row, x += n, y += n) {
    const T peak = fold_chunk<Combine::Max>(x, n);
    int64_t chunks = 0;
    int64_t peaks = 0;
    for (int64_t first = 0; first < n; first += kSumChunk) {
      const int64_t end = std::min(n, first + kSumChunk);
      for (int64_t i = first; i < end; ++i) y[i] = math::exp(x[i] - peak);
      for (int64_t i = first; logarithm && i < end; ++i) {
        const bool is_peak = x[i] - peak == 0;
        peaks += is_peak ? 1 : 0;
        y[i] = is_peak ? T(0) : y[i];
      }
      chunk_sums[chunks++] = fold_chunk<Combine::Add>(y + first, end - first);
    }
    join_pairwise<Combine::Add>(chunk_sums, chunks, 1);
    const T sum = chunk_sums[0];
    if (logarithm) {
      const T log_sum = math::log1p(sum + static_cast<T>(peaks - 1));
      for (int64_t i = 0; i < n; ++i) y[i] = math::canonical((x[i] - peak) - log_sum);
    } else {
      for (int64_t i = 0; i < n; ++i) y[i] = math::canonical(y[i] / sum);
    }
  }
}

}  // namespace

Tensor softmax(Machine& machine, const Tensor& tensor, bool logarithm) {
  Tensor result = machine.new_result(tensor.dtype(), tensor.shape());
  if (result.size() == 0) return result;
  const int64_t n = tensor.shape()[1];
  visit_float("softmax", tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    const auto loop = compiled_for<softmax_rows<T>>(machine.isa);
    machine.pool.run_ranges(tensor.shape()[0], grain_of(2 * n), [&](int64_t begin, int64_t end) {
      std::vector<T> chunk_sums(divide_up(n, kSumChunk));
      loop(tensor.data<T>() + begin * n, result.data<T>() + begin * n, end - begin, n, logarithm,
           chunk_sums.data());
    });
  });
  return result;
}

}  // namespace detcheck::cpu
