#include "kernels/cpu/gathered_product.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/math/ieee.h"
#include "core/math/order.h"

namespace detcheck::cpu {
namespace {

using order::kProductBlock;

// Neighbouring offsets, which a loop can take as vectors.
struct Run {
  int64_t first;
  int64_t count;
};

std::vector<Run> runs_in(Offsets offsets) {
  std::vector<Run> runs;
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    if (i == 0 || offsets[i] != offsets[i - 1] + 1) runs.push_back({i, 0});
    ++runs.back().count;
  }
  return runs;
}

Offsets part_of(Offsets offsets, int64_t first, int64_t most) {
  return offsets.subspan(first, std::min(most, std::ssize(offsets) - first));
}

// The distance from each offset to the next, or 0 if it varies.
int64_t stride_of(Offsets offsets) {
  const int64_t stride = offsets.size() > 1 ? offsets[1] - offsets[0] : 1;
  const auto differs = [&](int64_t a, int64_t b) { return b - a != stride; };
  return std::adjacent_find(offsets.begin(), offsets.end(), differs) == offsets.end() ? stride : 0;
}

// Runs are short, so a call to the library would cost more than they do.
template <bool Adds, class T, int64_t Burst = 16>
DETCHECK_INLINE void move_run(const T* source, T* target, int64_t count) {
  for (; count >= Burst; count -= Burst, source += Burst, target += Burst) {
    T burst[Burst];
    std::memcpy(burst, source, sizeof burst);
    if constexpr (Adds) {
      for (int64_t i = 0; i < Burst; ++i) burst[i] = math::canonical(target[i] + burst[i]);
    }
    std::memcpy(target, burst, sizeof burst);
  }
  if constexpr (Burst > 1) move_run<Adds, T, Burst == 16 ? 4 : 1>(source, target, count);
}

template <class T>
DETCHECK_INLINE void read_rows(Gathered<T> matrix, std::span<const Run> runs, T* target, int64_t stride) {
  for (const int64_t row : matrix.rows) {
    for (const Run& run : runs) {
      move_run<false>(matrix.data + row + matrix.columns[run.first], target + run.first, run.count);
    }
    target += stride;
  }
}

template <bool Adds, class T>
DETCHECK_INLINE void write_rows(const T* source, T* data, Offsets rows, Offsets columns,
                                std::span<const Run> runs) {
  for (const int64_t row : rows) {
    for (const Run& run : runs)
      move_run<Adds>(source + run.first, data + row + columns[run.first], run.count);
    source += columns.size();
  }
}

}  // namespace

template <class T>
PackedOperand<T>::PackedOperand(Isa isa, const Gathered<T>& matrix)
    : kernels_(tile_kernels<T>(isa)),
      isa_(isa),
      matrix_(matrix),
      packed_(
          Tensor::uninitialized(math::kIsSingle<T> ? DType::Float32 : DType::Float64,
                                {std::ssize(matrix.rows),
                                 divide_up(std::ssize(matrix.columns), kernels_.width) * kernels_.width})) {}

template <class T>
int64_t PackedOperand<T>::blocks() const {
  return divide_up(std::ssize(matrix_.rows), kProductBlock);
}

template <class T>
void PackedOperand<T>::pack(int64_t block) const {
  const int64_t width = kernels_.width;
  const Offsets rows = part_of(matrix_.rows, block * kProductBlock, kProductBlock);
  const int64_t depth = std::ssize(rows);
  const std::vector<Run> row_runs = runs_in(rows);
  for (int64_t first = 0; first < std::ssize(matrix_.columns); first += width) {
    const Offsets columns = part_of(matrix_.columns, first, width);
    T* panel = panels(block * kProductBlock, depth, first);
    if (std::ssize(columns) < width) std::fill_n(panel, depth * width, T(0));
    const int64_t stride = stride_of(columns);
    if (stride <= 1 || std::ssize(row_runs) == depth) {
      compiled_for<read_rows<T>>(isa_)({matrix_.data, rows, columns}, runs_in(columns), panel, width);
      continue;
    }
    for (const Run& run : row_runs) {
      kernels_.transpose(matrix_.data + rows[run.first] + columns[0], stride, std::ssize(columns), run.count,
                         panel + run.first * width, width);
    }
  }
}

template <class T>
const T* PackedOperand<T>::multiply(const Gathered<T>& left) const {
  thread_local std::vector<T> results;
  const int64_t m = std::ssize(left.rows);
  const int64_t k = std::ssize(matrix_.rows);
  const int64_t n = std::ssize(matrix_.columns);
  if (std::ssize(results) < m * n) results.resize(m * n);
  const int64_t widest = kernels_.widest(std::min(k, kProductBlock));
  for (int64_t column = 0; column < n; column += widest) {
    for (int64_t block = 0; block < k; block += kProductBlock) {
      const int64_t depth = std::min(kProductBlock, k - block);
      for (int64_t row = 0; row < m; row += kTileRows) {
        kernels_.multiply_gathered({.rows = std::min(kTileRows, m - row),
                                    .columns = std::min(widest, n - column),
                                    .depth = depth,
                                    .left = left.data,
                                    .panels = panels(block, depth, column),
                                    .results = results.data() + row * n + column,
                                    .result_stride = n,
                                    .accumulate = block > 0,
                                    .left_rows = &left.rows[row],
                                    .left_depths = &left.columns[block]});
      }
    }
  }
  return results.data();
}

template <class T>
void place(Isa isa, const T* source, T* data, Offsets rows, Offsets columns) {
  const int64_t stride = stride_of(columns);
  if (stride <= 1)
    return compiled_for<write_rows<false, T>>(isa)(source, data, rows, columns, runs_in(columns));
  const int64_t n = std::ssize(columns);
  for (const Run& run : runs_in(rows)) {
    tile_kernels<T>(isa).transpose(source + run.first * n, n, run.count, n,
                                   data + rows[run.first] + columns[0], stride);
  }
}

template <class T>
void add_in_place(Isa isa, const T* source, T* data, Offsets rows, Offsets columns) {
  compiled_for<write_rows<true, T>>(isa)(source, data, rows, columns, runs_in(columns));
}

template class PackedOperand<float>;
template class PackedOperand<double>;
template void place(Isa, const float*, float*, Offsets, Offsets);
template void place(Isa, const double*, double*, Offsets, Offsets);
template void add_in_place(Isa, const float*, float*, Offsets, Offsets);
template void add_in_place(Isa, const double*, double*, Offsets, Offsets);

}  // namespace detcheck::cpu
