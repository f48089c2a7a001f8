// Highway compiles this file once for each instruction set.
#include "kernels/cpu/tiles.h"

#include <unistd.h>

#include <algorithm>

#include "core/math/ieee.h"
#include "kernels/common/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace detcheck::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr bool kPortable = HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128;

template <class T>
using Tag = std::conditional_t<kPortable, hn::CappedTag<T, 1>, hn::ScalableTag<T>>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
constexpr int64_t kLanes = hn::MaxLanes(Tag<T>{});

// With kTileRows, as many sums as the registers hold beside one row of the right operand.
constexpr int kTileVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
template <class T>
constexpr int64_t kWidth = int64_t{kTileVectors} * kLanes<T>;

template <class T>
HWY_INLINE Vector<T> fused(Vector<T> a, Vector<T> b, Vector<T> c) {
  if constexpr (kPortable) {  // There, MulAdd rounds twice.
    return hn::Set(Tag<T>{}, math::fma(hn::GetLane(a), hn::GetLane(b), hn::GetLane(c)));
  } else {
    return hn::MulAdd(a, b, c);
  }
}

// Each result has one lane of one register, where it is an ascending chain of fused multiply-adds
// from +0. So neither the shape of a tile nor the width of a vector changes a bit.
template <class T, bool Gathers, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const TileRow<T>& job, const T* panel, T* results, int64_t stride,
                              const T* bias) {
  const Tag<T> tag;
  Vector<T> sums[Rows][Vectors];
  HWY_UNROLL(8)
  for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(8)
    for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(tag);
  }
  const T* left[Rows];
  HWY_UNROLL(8)
  for (int r = 0; r < Rows; ++r) left[r] = job.left + (Gathers ? job.left_rows[r] : r * job.left_row_stride);
  const int64_t* depths = job.left_depths;
  const int64_t depth_stride = job.left_depth_stride;
  int64_t offset = 0;
  uintptr_t ahead = job.ahead;
  const int64_t ahead_stride = job.ahead_stride;
  for (int r = 0; r < Rows && !Gathers; ++r) {
    for (int64_t j = 0; j < Vectors * kLanes<T>; j += 64 / sizeof(T))
      __builtin_prefetch(results + r * stride + j, 1);
  }
  const T* const end = panel + job.depth * kWidth<T>;
  do {
    if constexpr (Gathers) {
      offset = *depths++;
    } else {
      __builtin_prefetch(bit_cast<const void*>(ahead), 0, 2);
      ahead += ahead_stride;
    }
    Vector<T> right[Vectors];
    HWY_UNROLL(8)
    for (int v = 0; v < Vectors; ++v) right[v] = hn::Load(tag, panel + v * kLanes<T>);
    HWY_UNROLL(8)
    for (int r = 0; r < Rows; ++r) {
      const Vector<T> factor = hn::Set(tag, left[r][offset]);
      HWY_UNROLL(8)
      for (int v = 0; v < Vectors; ++v) sums[r][v] = fused<T>(factor, right[v], sums[r][v]);
    }
    offset += depth_stride;
    panel += kWidth<T>;
  } while (panel != end);

  const bool accumulate = job.accumulate;
  HWY_UNROLL(8)
  for (int r = 0; r < Rows; ++r) {
    HWY_UNROLL(8)
    for (int v = 0; v < Vectors; ++v) {
      T* target = results + r * stride + v * kLanes<T>;
      Vector<T> sum = sums[r][v];
      if (accumulate) sum = hn::Add(hn::LoadU(tag, target), sum);
      if (bias != nullptr) sum = hn::Add(sum, hn::LoadU(tag, bias + v * kLanes<T>));
      hn::StoreU(hn::IfThenElse(hn::Eq(sum, sum), sum, hn::Set(tag, math::nan<T>())), tag, target);
    }
  }
}

// The last columns go through a whole tile on the stack, whose padding is then dropped.
template <class T, bool Gathers, int Rows>
HWY_NOINLINE void multiply_edge(const TileRow<T>& job, int64_t first) {
  const int64_t columns = job.columns - first;
  T tile[Rows][kWidth<T>] = {};
  T bias[kWidth<T>] = {};
  if (job.bias != nullptr) std::copy_n(job.bias + first, columns, bias);
  for (int r = 0; r < Rows && job.accumulate; ++r) {
    std::copy_n(job.results + r * job.result_stride + first, columns, tile[r]);
  }
  const T* panel = job.panels + first * job.depth;
  const T* padded_bias = job.bias != nullptr ? bias : nullptr;
  if (columns <= kWidth<T> / 2) {
    multiply_tile<T, Gathers, Rows, kTileVectors / 2>(job, panel, &tile[0][0], kWidth<T>, padded_bias);
  } else {
    multiply_tile<T, Gathers, Rows, kTileVectors>(job, panel, &tile[0][0], kWidth<T>, padded_bias);
  }
  for (int r = 0; r < Rows; ++r) std::copy_n(tile[r], columns, job.results + r * job.result_stride + first);
}

template <class T, bool Gathers, int Rows = kTileRows>
HWY_NOINLINE void multiply_row(const TileRow<T>& job) {
  if constexpr (Rows > 1) {
    if (job.rows < Rows) return multiply_row<T, Gathers, Rows - 1>(job);
  }
  int64_t first = 0;
  for (; first + kWidth<T> <= job.columns; first += kWidth<T>) {
    multiply_tile<T, Gathers, Rows, kTileVectors>(job, job.panels + first * job.depth, job.results + first,
                                                  job.result_stride,
                                                  job.bias != nullptr ? job.bias + first : nullptr);
  }
  if (job.columns - first == kWidth<T> / 2) {
    multiply_tile<T, Gathers, Rows, kTileVectors / 2>(job, job.panels + first * job.depth,
                                                      job.results + first, job.result_stride,
                                                      job.bias != nullptr ? job.bias + first : nullptr);
  } else if (first < job.columns) {
    multiply_edge<T, Gathers, Rows>(job, first);
  }
}

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
// Four neighbours from each of the rows 0, 4, 8 and so on.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D tag, const float* source, int64_t stride) {
  if constexpr (hn::MaxLanes(D{}) == 4) {
    return hn::LoadU(tag, source);
  } else {
    const hn::Half<D> half;
    return hn::Combine(tag, load_quads(half, source + int64_t{hn::MaxLanes(half)} * stride, stride),
                       load_quads(half, source, stride));
  }
}

// Four columns of as many rows as a vector has lanes.
HWY_INLINE void transpose_quad(const float* source, int64_t stride, float* target, int64_t target_stride) {
  const Tag<float> tag;
  Vector<float> v[4];
  for (int64_t i = 0; i < 4; ++i) v[i] = load_quads(tag, source + i * stride, stride);
  for (int pass = 0; pass < 2; ++pass) {
    const Vector<float> mixed[4] = {
        hn::InterleaveLower(tag, v[0], v[2]), hn::InterleaveUpper(tag, v[0], v[2]),
        hn::InterleaveLower(tag, v[1], v[3]), hn::InterleaveUpper(tag, v[1], v[3])};
    for (int i = 0; i < 4; ++i) v[i] = mixed[i];
  }
  for (int64_t i = 0; i < 4; ++i) hn::StoreU(v[i], tag, target + i * target_stride);
}
#endif

template <class T>
void transpose(const T* source, int64_t source_stride, int64_t rows, int64_t columns, T* target,
               int64_t target_stride) {
  constexpr int64_t kBand = 16;
  for (int64_t top = 0; top < rows; top += kBand) {
    const int64_t bottom = std::min(rows, top + kBand);
    int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
    if constexpr (std::is_same_v<T, float>) {
      for (; bottom == top + kBand && j + 4 <= columns; j += 4) {
        for (int64_t i = top; i < top + kBand; i += kLanes<T>) {
          transpose_quad(source + i * source_stride + j, source_stride, target + j * target_stride + i,
                         target_stride);
        }
      }
    }
#endif
    for (; j < columns; ++j) {
      for (int64_t i = top; i < bottom; ++i) target[j * target_stride + i] = source[i * source_stride + j];
    }
  }
}

template <class T>
void pack_right(const T* source, int64_t depth_stride, int64_t column_stride, int64_t depth, int64_t columns,
                T* panels) {
  const Tag<T> tag;
  const int64_t whole = column_stride == 1 ? columns / kWidth<T> * kWidth<T> : 0;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t first = 0; first < whole; first += kWidth<T>) {
      for (int64_t j = 0; j < kWidth<T>; j += kLanes<T>) {
        hn::Store(hn::LoadU(tag, source + k * depth_stride + first + j), tag,
                  panels + first * depth + k * kWidth<T> + j);
      }
    }
  }
  for (int64_t first = whole; first < columns; first += kWidth<T>) {
    const int64_t count = std::min(kWidth<T>, columns - first);
    T* panel = panels + first * depth;
    if (count < kWidth<T>) std::fill_n(panel, depth * kWidth<T>, T(0));
    if (column_stride == 1) {
      for (int64_t k = 0; k < depth; ++k)
        std::copy_n(source + k * depth_stride + first, count, panel + k * kWidth<T>);
    } else {
      transpose(source + first * column_stride, column_stride, count, depth, panel, kWidth<T>);
    }
  }
}

template <class T>
constexpr TileKernels<T> kKernels = {kWidth<T>, pack_right<T>, multiply_row<T, false>, multiply_row<T, true>,
                                     transpose<T>};

}  // namespace
}  // namespace detcheck::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace detcheck::cpu {

int64_t panel_bytes() {
  static const int64_t bytes =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 2, kMostPanelBytes / 2, kMostPanelBytes);
  return bytes;
}

template <class T>
TileKernels<T> tile_kernels(Isa isa) {
  return DETCHECK_VERSION_FOR(isa, kKernels<T>);
}

template TileKernels<float> tile_kernels(Isa);
template TileKernels<double> tile_kernels(Isa);

}  // namespace detcheck::cpu
#endif
