// A thread writes each element of the result, so neighbouring threads write neighbouring elements.

#include "core/math/convert.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/strided.h"

namespace detcheck::cuda {

template <class To, class From>
__global__ void cast_elements(Span<const Stored<From>> source, Span<Stored<To>> target) {
  for (int64_t i = thread_number(); i < target.size; i += thread_count()) {
    target[i] = math::canonical(convert<To>(source[i]));
  }
}

template <class Bits>
__global__ void copy_elements(const View<const Bits> source, const View<Bits> target, int64_t count) {
  for (int64_t i = thread_number(); i < count; i += thread_count()) target[i] = source[i];
}

// `inner` counts units of Bits, which may each hold several elements.
template <class Bits>
__global__ void gather_rows(Span<const Bits> table, Span<const int64_t> rows, int64_t choices, int64_t inner,
                            Span<Bits> results) {
  for (int64_t i = thread_number(); i < results.size; i += thread_count()) {
    const int64_t row = i / inner;
    const int64_t outer = row / rows.size;
    results[i] = table[(outer * choices + rows[row - outer * rows.size]) * inner + (i - row * inner)];
  }
}

struct alignas(16) SixteenBytes {
  uint64_t halves[2];
};

Tensor cast(Gpu& gpu, const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = gpu.allocate(dtype, tensor.shape());
  visit_dtype(dtype, [&]<class To>(std::type_identity<To>) {
    visit_dtype(tensor.dtype(), [&]<class From>(std::type_identity<From>) {
      gpu.stream().launch(cast_elements<To, From>, thread_each(result.size()),
                          span_of<const Stored<From>>(tensor), span_of<Stored<To>>(result));
    });
  });
  return result;
}

void copy(Gpu& gpu, const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
          const Shape& extent) {
  const int64_t count = element_count(extent);
  if (count == 0) return;
  visit_width(size_of(source.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
    gpu.stream().launch(copy_elements<Bits>, thread_each(count),
                        View<const Bits>{span_of<const Bits>(source), {extent, from.strides, from.offset}},
                        View<Bits>{span_of<Bits>(target), {extent, to.strides, to.offset}}, count);
  });
}

Tensor gather(Gpu& gpu, const Tensor& tensor, const Tensor& rows) {
  Tensor result = gpu.allocate(tensor.dtype(), {tensor.shape()[0], rows.size(), tensor.shape()[2]});
  const size_t row_bytes = tensor.shape()[2] * size_of(tensor.dtype());
  const auto move_as = [&]<class Bits>(std::type_identity<Bits>) {
    const Span<Bits> results = span_of<Bits>(result);
    gpu.stream().launch(gather_rows<Bits>, thread_each(results.size), span_of<const Bits>(tensor),
                        span_of<const int64_t>(rows), tensor.shape()[1],
                        static_cast<int64_t>(row_bytes / sizeof(Bits)), results);
  };
  // A caller's tensor may start anywhere.
  const uintptr_t starts =
      reinterpret_cast<uintptr_t>(tensor.bytes()) | reinterpret_cast<uintptr_t>(result.bytes());
  if ((row_bytes | starts) % sizeof(SixteenBytes) == 0) {
    move_as(std::type_identity<SixteenBytes>{});
  } else {
    visit_width(size_of(tensor.dtype()), move_as);
  }
  return result;
}

}  // namespace detcheck::cuda
