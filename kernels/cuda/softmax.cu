#include "kernels/cuda/fold.h"
#include "kernels/cuda/kernels.h"

namespace detcheck::cuda {

// A warp for each row, which sums the exponentials as a reduction would. A thread reads back only the
// elements that it wrote itself. The logarithm counts the peaks apart, as on the CPU.
template <class T>
__global__ void softmax_rows(Span<const T> x, int64_t n, bool logarithm, Span<T> y) {
  for (int64_t start = thread_number() / kWarp * n; start < x.size; start += thread_count() / kWarp * n) {
    const T peak = fold_chunk<Combine::Max, T>(n, [&](int64_t i) { return x[start + i]; });
    PairwiseJoin<Combine::Add, T> join;
    for (int64_t first = start; first < start + n; first += order::kSumChunk) {
      join.add(fold_chunk<Combine::Add, T>(lesser(order::kSumChunk, start + n - first), [&](int64_t i) {
        const T drop = x[first + i] - peak;
        return y[first + i] = logarithm && drop == 0 ? T(0) : math::exp(drop);
      }));
    }
    const T sum = join.total();
    const auto is_peak = [&](int64_t i) { return int64_t{x[start + i] - peak == 0}; };
    const int64_t peaks = logarithm ? fold_chunk<Combine::Add, int64_t>(n, is_peak) : 1;
    const T log_sum = math::log1p(sum + static_cast<T>(peaks - 1));
    for (int64_t i = start + lane_number(); i < start + n; i += kWarp) {
      y[i] = math::canonical(logarithm ? (x[i] - peak) - log_sum : y[i] / sum);
    }
  }
}

Tensor softmax(Gpu& gpu, const Tensor& tensor, bool logarithm) {
  Tensor result = gpu.allocate(tensor.dtype(), tensor.shape());
  if (result.size() == 0) return result;
  visit_float("softmax", tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    gpu.stream().launch(softmax_rows<T>, warp_each(tensor.shape()[0]), span_of<const T>(tensor),
                        tensor.shape()[1], logarithm, span_of<T>(result));
  });
  return result;
}

}  // namespace detcheck::cuda
