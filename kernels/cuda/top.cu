// A thread takes a whole line, and goes over it once for each position that is wanted. That suits pooling
// and a short list of the best; it is no way to sort a long line.

#include "kernels/common/ranking.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/kernels.h"

namespace detcheck::cuda {

template <class T>
__global__ void rank_lines(Span<const T> values, int64_t n, int64_t inner, int64_t count, bool largest,
                           Span<int64_t> positions) {
  for (int64_t line = thread_number(); line < positions.size / count; line += thread_count()) {
    const int64_t start = line / inner * n * inner + line % inner;
    int64_t last = -1;
    T last_value = 0;
    for (int64_t rank = 0; rank < count; ++rank) {
      int64_t best = -1;
      T best_value = 0;
      for (int64_t i = 0; i < n; ++i) {
        const T value = values[start + i * inner];
        const bool is_left = rank == 0 || (i > last ? !outranks(value, last_value, largest)
                                                    : outranks(last_value, value, largest));
        if (is_left && (best < 0 || outranks(value, best_value, largest))) {
          best = i;
          best_value = value;
        }
      }
      positions[(line / inner * count + rank) * inner + line % inner] = best;
      last = best;
      last_value = best_value;
    }
  }
}

Tensor top(Gpu& gpu, const Tensor& tensor, int64_t count, bool largest) {
  const Shape& shape = tensor.shape();
  Tensor result = gpu.allocate(DType::Int64, {shape[0], count, shape[2]});
  if (result.size() == 0) return result;
  visit_number("top", tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    gpu.stream().launch(rank_lines<T>, thread_each(shape[0] * shape[2]), span_of<const T>(tensor), shape[1],
                        shape[2], count, largest, span_of<int64_t>(result));
  });
  return result;
}

}  // namespace detcheck::cuda
