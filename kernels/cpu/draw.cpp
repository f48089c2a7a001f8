#include "core/math/draw.h"

#include "kernels/common/draw_range.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

using math::kDrawGroup;

constexpr int64_t kGroups = 128;
constexpr int64_t kBlock = kGroups * kDrawGroup;

DETCHECK_INLINE void fill_words(uint64_t key, int64_t first, uint32_t stream, int64_t groups,
                                uint32_t* words) {
  for (int64_t i = 0; i < groups; ++i) {
    const auto group = math::random_words(key, first / kDrawGroup + i, stream);
    for (int j = 0; j < kDrawGroup; ++j) words[i * kDrawGroup + j] = group.values[j];
  }
}

// Fills the whole groups that cover `count` elements from position `first`, which starts a group.
DETCHECK_INLINE void draw_block(const Draw& draw, uint64_t key, bool fine, int64_t first, int64_t count,
                                double* values) {
  const int64_t groups = divide_up(count, kDrawGroup);
  const int64_t length = groups * kDrawGroup;
  uint32_t words[2][kBlock];
  if (!fine) std::fill_n(words[1], length, 0);
  for (uint32_t stream = 0; stream < (fine ? 2 : 1); ++stream)
    fill_words(key, first, stream, groups, words[stream]);
  for (int64_t i = 0; i < length; ++i) values[i] = math::unit_interval(words[0][i], words[1][i]);

  const double offset = draw.first;
  const double scale = draw.second;
  if (draw.kind == Draw::Kind::Uniform) {
    for (int64_t i = 0; i < length; ++i) values[i] = math::between(offset, scale, values[i]);
    return;
  }
  for (int64_t i = 0; i < length; i += 2) {
    const math::NormalPair pair = math::standard_normals(values[i], values[i + 1]);
    values[i] = math::fma(pair.first, scale, offset);
    values[i + 1] = math::fma(pair.second, scale, offset);
  }
}

template <class T>
DETCHECK_INLINE void round_block(const double* values, DrawRange<T> range, T* results, int64_t count) {
  for (int64_t i = 0; i < count; ++i) results[i] = range.rounded(values[i]);
}

template <class T>
void draw_floats(Machine& machine, const Draw& draw, uint64_t key, const Tensor& result) {
  const auto fill = compiled_for<draw_block>(machine.isa);
  const auto round = compiled_for<round_block<T>>(machine.isa);
  machine.pool.run_ranges(result.size(), 8 * kBlock, [&](int64_t begin, int64_t end) {
    const DrawRange<T> range(draw);
    alignas(64) double values[kBlock];
    for (int64_t first = begin; first < end; first += kBlock) {
      const int64_t count = std::min(kBlock, end - first);
      fill(draw, key, std::is_same_v<T, double>, first, count, values);
      round(values, range, result.data<T>() + first, count);
    }
  });
}

}  // namespace

Tensor draw(Machine& machine, const Draw& draw, uint64_t key, DType dtype, const Shape& shape) {
  Tensor result = machine.new_result(dtype, shape);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T>) {
      refuse("draw", dtype);
    } else {
      draw_floats<T>(machine, draw, key, result);
    }
  });
  return result;
}

Tensor draw_integers(Machine& machine, int64_t low, int64_t high, uint64_t key, const Shape& shape) {
  Tensor result = Tensor::uninitialized(DType::Int64, shape);
  machine.pool.run_ranges(result.size(), 8 * kBlock, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kDrawGroup) {
      const auto upper = math::random_words(key, first / kDrawGroup, 0);
      const auto lower = math::random_words(key, first / kDrawGroup, 1);
      for (int64_t j = 0; j < kDrawGroup && first + j < end; ++j) {
        result.data<int64_t>()[first + j] =
            math::integer_between(low, high, upper.values[j], lower.values[j]);
      }
    }
  });
  return result;
}

}  // namespace detcheck::cpu
