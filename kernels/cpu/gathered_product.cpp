#include "kernels/cpu/gathered_product.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "core/math/order.h"
#include "kernels/cpu/tiles.h"

namespace detcheck::cpu {
namespace {

using order::kProductBlock;

template <class T>
struct Scratch {
  alignas(64) T panels[kPanelBytes / sizeof(T)];
  alignas(64) T strip[kTileRows * kProductBlock];
  std::vector<T> results;
};

template <class T>
DETCHECK_INLINE void copy_rows(Gathered<T> matrix, T* target, int64_t stride) {
  const int64_t count = std::ssize(matrix.columns);
  const int64_t* columns = matrix.columns.data();
  for (const int64_t row : matrix.rows) {
    const T* source = matrix.data + row;
    int64_t j = 0;
    for (; j + kBurst <= count; j += kBurst) {
      if (is_burst(columns + j)) {
        std::memcpy(target + j, source + columns[j], kBurst * sizeof(T));
      } else {
        for (int64_t i = j; i < j + kBurst; ++i) target[i] = source[columns[i]];
      }
    }
    for (; j < count; ++j) target[j] = source[columns[j]];
    std::fill(target + count, target + stride, T(0));
    target += stride;
  }
}

Offsets part_of(Offsets offsets, int64_t first, int64_t most) {
  return offsets.subspan(first, std::min(most, std::ssize(offsets) - first));
}

}  // namespace

template <class T>
const T* multiply_gathered(Isa isa, const Gathered<T>& left, const Gathered<T>& right) {
  thread_local const std::unique_ptr<Scratch<T>> scratch(new Scratch<T>);
  const TileKernels<T> kernels = tile_kernels<T>(isa);
  const auto copy = compiled_for<copy_rows<T>>(isa);
  const int64_t m = std::ssize(left.rows);
  const int64_t k = std::ssize(right.rows);
  const int64_t n = std::ssize(right.columns);
  if (std::ssize(scratch->results) < m * n) scratch->results.resize(m * n);
  const int64_t widest = kernels.widest(std::min(k, kProductBlock));

  for (int64_t column = 0; column < n; column += widest) {
    const Offsets columns = part_of(right.columns, column, widest);
    for (int64_t block = 0; block < k; block += kProductBlock) {
      const Offsets depths = part_of(right.rows, block, kProductBlock);
      const int64_t depth = std::ssize(depths);
      for (int64_t first = 0; first < std::ssize(columns); first += kernels.width) {
        copy({right.data, depths, part_of(columns, first, kernels.width)}, scratch->panels + first * depth,
             kernels.width);
      }
      for (int64_t row = 0; row < m; row += kTileRows) {
        const Offsets rows = part_of(left.rows, row, kTileRows);
        copy({left.data, rows, part_of(left.columns, block, depth)}, scratch->strip, depth);
        kernels.multiply({.rows = std::ssize(rows),
                          .columns = std::ssize(columns),
                          .depth = depth,
                          .left = scratch->strip,
                          .left_row_stride = depth,
                          .left_depth_stride = 1,
                          .panels = scratch->panels,
                          .results = scratch->results.data() + row * n + column,
                          .result_stride = n,
                          .accumulate = block > 0,
                          .bias = nullptr});
      }
    }
  }
  return scratch->results.data();
}

template const float* multiply_gathered(Isa, const Gathered<float>&, const Gathered<float>&);
template const double* multiply_gathered(Isa, const Gathered<double>&, const Gathered<double>&);

}  // namespace detcheck::cpu
