// A thread computes each element on its own, so there is no order to fix.

#include <array>
#include <utility>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/strided.h"

namespace detcheck::cuda {

template <class F, class T>
using ResultOf = std::conditional_t<F::kGivesBool, uint8_t, T>;

template <class F, class T>
__global__ void map_elements(const View<const T> a, const View<const T> b, Span<ResultOf<F, T>> results) {
  for (int64_t i = thread_number(); i < results.size; i += thread_count()) {
    results[i] = math::canonical(F::apply(a[i], F::kOperands == 2 ? b[i] : T{}));
  }
}

template <class Bits>
__global__ void choose_elements(const View<const uint8_t> condition, const View<const Bits> a,
                                const View<const Bits> b, Span<Bits> results) {
  for (int64_t i = thread_number(); i < results.size; i += thread_count()) {
    results[i] = condition[i] != 0 ? a[i] : b[i];
  }
}

namespace {

template <class T>
View<const T> broadcast_view(const Tensor& tensor, const Shape& shape) {
  if (element_count(shape) == 0) return {};
  return {span_of<const T>(tensor), {shape, broadcast_strides(tensor.shape(), shape)}};
}

template <class F>
Tensor map_with(Gpu& gpu, std::span<const Tensor> operands, const Shape& shape) {
  const DType dtype = operands.back().dtype();
  Tensor result = gpu.allocate(F::kGivesBool ? DType::Bool : dtype, shape);
  visit_domain<F>(dtype, [&]<class T>(std::type_identity<T>) {
    gpu.stream().launch(map_elements<F, T>, thread_each(result.size()),
                        broadcast_view<T>(operands.front(), shape), broadcast_view<T>(operands.back(), shape),
                        span_of<ResultOf<F, T>>(result));
  });
  return result;
}

template <int... Numbers>
constexpr auto map_table(std::integer_sequence<int, Numbers...>) {
  return std::array{&map_with<math::Functor<static_cast<Fn>(Numbers)>>...};
}

}  // namespace

Tensor map(Gpu& gpu, Fn fn, std::span<const Tensor> operands, const Shape& shape) {
  static constexpr auto kMaps = map_table(std::make_integer_sequence<int, math::kFunctorCount>{});
  if (fn != Fn::Where) return kMaps[static_cast<size_t>(fn)](gpu, operands, shape);
  Tensor result = gpu.allocate(operands.back().dtype(), shape);
  visit_width(size_of(result.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
    gpu.stream().launch(choose_elements<Bits>, thread_each(result.size()),
                        broadcast_view<uint8_t>(operands[0], shape), broadcast_view<Bits>(operands[1], shape),
                        broadcast_view<Bits>(operands[2], shape), span_of<Bits>(result));
  });
  return result;
}

}  // namespace detcheck::cuda
