// A block computes a square tile of the result, and a thread keeps a few of its elements in registers. So
// each element is one thread's ascending chain over a block of the inner axis, whatever the tile's size.

#include <utility>

#include "core/math/order.h"
#include "kernels/common/combine.h"
#include "kernels/common/product_sizes.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/kernels.h"

namespace detcheck::cuda {

using order::kProductBlock;

constexpr int kSide = 16;   // A block's threads form a square.
constexpr int kDepth = 16;  // How much of the inner axis is in shared memory at once.

// Four adjacent elements, which one instruction loads from shared memory.
template <class T>
struct alignas(16) Quad {
  T values[4];
};

// A matrix whose lines are the result's rows, for the left operand, or its columns, for the right.
template <class T>
struct Factor {
  Span<const T> elements;
  int64_t lines;
  int64_t line_stride;
  int64_t depth_stride;
  int64_t batch_stride;  // 0 if one matrix serves the whole batch.
};

template <class T>
struct ProductJob {
  Factor<T> left;
  Factor<T> right;
  Span<const T> bias;
  int64_t batch;
  int64_t k;
  int64_t splits;  // 1, or a part of the results for each block of the inner axis.
  Span<T> results;
};

template <class T>
__device__ __forceinline__ T multiply_add(T a, T b, T sum) {
  if constexpr (std::is_floating_point_v<T>) {
    return math::fma(a, b, sum);
  } else {
    return combined<Combine::Add>(sum, combined<Combine::Mul>(a, b));
  }
}

// One operand's share of a tile on its way to shared memory, where it lies as [depth, line].
template <class T, int Tile>
class Stage {
 public:
  static constexpr int kPitch = Tile + 4;  // Spreads a column over the banks, and keeps quads aligned.
  static constexpr int kSize = kDepth * kPitch;

  // Adjacent threads read along whichever axis is adjacent in memory.
  __device__ __forceinline__ Stage(const Factor<T>& factor, int64_t batch, int64_t first_line, T padding)
      : elements_(factor.elements), depth_stride_(factor.depth_stride), padding_(padding) {
    const bool along_depth = factor.depth_stride == 1;
    const auto thread = static_cast<int>(threadIdx.x);
    line_ = along_depth ? thread / kDepth : thread % Tile;
    depth_ = along_depth ? thread % kDepth : thread / Tile;
    line_step_ = along_depth ? kBlockThreads / kDepth : 0;
    depth_step_ = along_depth ? 0 : kBlockThreads / Tile;
    lines_left_ = static_cast<int>(lesser(Tile, factor.lines - first_line)) - line_;
    start_ = batch * factor.batch_stride + (first_line + line_) * factor.line_stride + depth_ * depth_stride_;
    step_ = line_step_ * factor.line_stride + depth_step_ * depth_stride_;
  }

  __device__ __forceinline__ void fetch(int64_t first, int64_t end) {
    const int depths_left = static_cast<int>(lesser(kDepth, end - first)) - depth_;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const bool inside = i * line_step_ < lines_left_ && i * depth_step_ < depths_left;
      fetched_[i] = inside ? elements_[start_ + first * depth_stride_ + i * step_] : padding_;
    }
  }

  __device__ __forceinline__ void store(Span<T> shared, int first) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      shared[first + (depth_ + i * depth_step_) * kPitch + line_ + i * line_step_] = fetched_[i];
    }
  }

 private:
  static constexpr int kEach = Tile * kDepth / kBlockThreads;

  Span<const T> elements_;
  int64_t depth_stride_;
  T padding_;
  int line_, depth_, line_step_, depth_step_, lines_left_;
  int64_t start_, step_;
  T fetched_[kEach];
};

// A thread's lines are `Own / 4` quads, a side of quads apart, so that a warp's loads meet no bank twice.
__device__ __forceinline__ int own_line(int thread, int number) {
  return (number / 4 * kSide + thread) * 4 + number % 4;
}

template <class T, int Own>
__device__ __forceinline__ void multiply_staged(int row_thread, int column_thread, T (&sums)[Own][Own]) {
  using Staged = Stage<T, Own * kSide>;
  const Span<const Quad<T>> quads = shared_span<const Quad<T>>(2 * Staged::kSize / 4);
#pragma unroll
  for (int depth = 0; depth < kDepth; ++depth) {
    Quad<T> left[Own / 4];
    Quad<T> right[Own / 4];
#pragma unroll
    for (int i = 0; i < Own / 4; ++i) {
      left[i] = quads[depth * Staged::kPitch / 4 + i * kSide + row_thread];
      right[i] = quads[(Staged::kSize + depth * Staged::kPitch) / 4 + i * kSide + column_thread];
    }
#pragma unroll
    for (int i = 0; i < Own; ++i) {
#pragma unroll
      for (int j = 0; j < Own; ++j) {
        sums[i][j] = multiply_add(left[i / 4].values[i % 4], right[j / 4].values[j % 4], sums[i][j]);
      }
    }
  }
}

template <class T, int Own>
__global__ void __launch_bounds__(kBlockThreads) multiply_tiles(const ProductJob<T> job) {
  constexpr int kTile = Own * kSide;
  using Staged = Stage<T, kTile>;
  const Span<T> shared = shared_span<T>(2 * Staged::kSize);
  const auto row_thread = static_cast<int>(threadIdx.x / kSide);
  const auto column_thread = static_cast<int>(threadIdx.x % kSide);
  const int64_t m = job.left.lines;
  const int64_t n = job.right.lines;
  const int64_t across = divide_up(n, kTile);
  const int64_t tiles = divide_up(m, kTile) * across;

  for (int64_t work = blockIdx.x; work < job.splits * job.batch * tiles; work += gridDim.x) {
    const int64_t matrix = work / tiles;
    const int64_t first_row = work % tiles / across * kTile;
    const int64_t first_column = work % across * kTile;
    const int64_t begin = matrix / job.batch * kProductBlock;
    const int64_t end = job.splits == 1 ? job.k : lesser(job.k, begin + kProductBlock);
    // The paddings' product is -0, the only term that changes no bit of any sum.
    Staged left(job.left, matrix % job.batch, first_row, -T(0));
    Staged right(job.right, matrix % job.batch, first_column, T(0));
    left.fetch(begin, end);
    right.fetch(begin, end);

    for (int64_t block = begin; block == begin || block < end; block += kProductBlock) {
      T sums[Own][Own] = {};
      for (int64_t depth = block; depth < lesser(end, block + kProductBlock); depth += kDepth) {
        __syncthreads();
        left.store(shared, 0);
        right.store(shared, Staged::kSize);
        __syncthreads();
        left.fetch(depth + kDepth, end);
        right.fetch(depth + kDepth, end);
        multiply_staged(row_thread, column_thread, sums);
      }
      const bool adds_bias = job.bias.exists() && block + kProductBlock >= end;
#pragma unroll
      for (int i = 0; i < Own; ++i) {
#pragma unroll
        for (int j = 0; j < Own; ++j) {
          const int64_t row = first_row + own_line(row_thread, i);
          const int64_t column = first_column + own_line(column_thread, j);
          if (row >= m || column >= n) continue;
          T& result = job.results[(matrix * m + row) * n + column];
          const T sum = block == begin ? sums[i][j] : combined<Combine::Add>(result, sums[i][j]);
          result = math::canonical(adds_bias ? combined<Combine::Add>(sum, job.bias[column]) : sum);
        }
      }
    }
  }
}

// A thread for each result, which adds its parts in ascending order.
template <class T>
__global__ void add_parts(Span<const T> parts, Span<const T> bias, Span<T> results) {
  for (int64_t i = thread_number(); i < results.size; i += thread_count()) {
    T sum = parts[i];
    for (int64_t next = i + results.size; next < parts.size; next += results.size) {
      sum = combined<Combine::Add>(sum, parts[next]);
    }
    results[i] = math::canonical(bias.exists() ? combined<Combine::Add>(sum, bias[i % bias.size]) : sum);
  }
}

namespace {

template <class T>
Factor<T> factor_of(const Tensor& tensor, bool lines_first) {
  const Shape& shape = tensor.shape();
  return {span_of<const T>(tensor), shape[lines_first ? 1 : 2], lines_first ? shape[2] : 1,
          lines_first ? 1 : shape[2], shape[0] == 1 ? 0 : shape[1] * shape[2]};
}

template <class T>
int64_t tile_count(const ProductJob<T>& job, int side) {
  return job.batch * divide_up(job.left.lines, side) * divide_up(job.right.lines, side);
}

// Where the tiles cannot fill the card, the blocks of the inner axis run side by side.
template <class T, int Own>
void multiply(Gpu& gpu, ProductJob<T> job, const Tensor& result) {
  const Stream& stream = gpu.stream();
  const int64_t tiles = tile_count(job, Own * kSide);
  constexpr size_t kSharedBytes = 2 * Stage<T, Own * kSide>::kSize * sizeof(T);
  if (job.k <= kProductBlock || tiles >= 2 * stream.multiprocessors) {
    return stream.launch(multiply_tiles<T, Own>, {tiles, kSharedBytes}, job);
  }
  job.splits = divide_up(job.k, kProductBlock);
  const Tensor parts = gpu.allocate(result.dtype(), {job.splits, result.size()});
  const Span<const T> bias = std::exchange(job.bias, {});
  job.results = span_of<T>(parts);
  stream.launch(multiply_tiles<T, Own>, {job.splits * tiles, kSharedBytes}, job);
  stream.launch(add_parts<T>, thread_each(result.size()), span_of<const T>(parts), bias, span_of<T>(result));
}

}  // namespace

Tensor matmul(Gpu& gpu, const Product& product) {
  const ProductSizes sizes = sizes_of(product);
  Tensor result = gpu.allocate(product.left.dtype(), {sizes.batch, sizes.m, sizes.n});
  if (result.size() == 0) return result;
  visit_number("matrix product", result.dtype(), [&]<class T>(std::type_identity<T>) {
    ProductJob<T> job{factor_of<T>(product.left, !product.transpose_left),
                      factor_of<T>(product.right, product.transpose_right),
                      span_of<const T>(product.bias),
                      sizes.batch,
                      sizes.k,
                      1,
                      span_of<T>(result)};
    if (batch_is_more_rows(product)) job.left.lines *= std::exchange(job.batch, 1);
    if constexpr (std::is_same_v<T, float>) {
      const bool fills_card =
          tile_count(job, 8 * kSide) * divide_up(job.k, kProductBlock) >= gpu.stream().multiprocessors;
      if (fills_card && std::min(job.left.lines, job.right.lines) > 4 * kSide) {
        return multiply<T, 8>(gpu, job, result);
      }
    }
    multiply<T, 4>(gpu, job, result);
  });
  return result;
}

void add_bias(Gpu& gpu, const Tensor& result, const Tensor& bias) {
  visit_number("matrix product", result.dtype(), [&]<class T>(std::type_identity<T>) {
    gpu.stream().launch(add_parts<T>, thread_each(result.size()), span_of<const T>(result),
                        span_of<const T>(bias), span_of<T>(result));
  });
}

}  // namespace detcheck::cuda
