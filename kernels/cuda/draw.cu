// A thread for each group of four elements, which depends only on the key and the group's number.

#include "core/math/draw.h"
#include "kernels/common/draw_range.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/kernels.h"

namespace detcheck::cuda {

using math::kDrawGroup;

template <class T>
__global__ void draw_float_groups(Draw draw, DrawRange<T> range, uint64_t key, Span<T> results) {
  for (int64_t group = thread_number(); group * kDrawGroup < results.size; group += thread_count()) {
    const auto high = math::random_words(key, group, 0);
    const auto low = std::is_same_v<T, double> ? math::random_words(key, group, 1) : math::Group<uint32_t>{};
    for (int i = 0; i < kDrawGroup; i += 2) {
      const double u = math::unit_interval(high.values[i], low.values[i]);
      const double v = math::unit_interval(high.values[i + 1], low.values[i + 1]);
      double values[2] = {math::between(draw.first, draw.second, u),
                          math::between(draw.first, draw.second, v)};
      if (draw.kind == Draw::Kind::Normal) {
        const math::NormalPair pair = math::standard_normals(u, v);
        values[0] = math::fma(pair.first, draw.second, draw.first);
        values[1] = math::fma(pair.second, draw.second, draw.first);
      }
      const int64_t first = group * kDrawGroup + i;
      for (int j = 0; j < 2 && first + j < results.size; ++j) results[first + j] = range.rounded(values[j]);
    }
  }
}

__global__ void draw_integer_groups(int64_t low, int64_t high, uint64_t key, Span<int64_t> results) {
  for (int64_t group = thread_number(); group * kDrawGroup < results.size; group += thread_count()) {
    const auto upper = math::random_words(key, group, 0);
    const auto lower = math::random_words(key, group, 1);
    for (int i = 0; i < kDrawGroup && group * kDrawGroup + i < results.size; ++i) {
      results[group * kDrawGroup + i] = math::integer_between(low, high, upper.values[i], lower.values[i]);
    }
  }
}

Tensor draw(Gpu& gpu, const Draw& draw, uint64_t key, DType dtype, const Shape& shape) {
  Tensor result = gpu.allocate(dtype, shape);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T>) {
      refuse("draw", dtype);
    } else {
      gpu.stream().launch(draw_float_groups<T>, thread_each(divide_up(result.size(), kDrawGroup)), draw,
                          DrawRange<T>(draw), key, span_of<T>(result));
    }
  });
  return result;
}

Tensor draw_integers(Gpu& gpu, int64_t low, int64_t high, uint64_t key, const Shape& shape) {
  Tensor result = gpu.allocate(DType::Int64, shape);
  gpu.stream().launch(draw_integer_groups, thread_each(divide_up(result.size(), kDrawGroup)), low, high, key,
                      span_of<int64_t>(result));
  return result;
}

}  // namespace detcheck::cuda
