#include <cstring>

#include "core/math/ieee.h"
#include "core/math/order.h"
#include "kernels/cpu/matrices.h"
#include "kernels/cpu/tiles.h"

// A task owns a rectangle of results. For each block of k it packs its part of the right operand, which
// then stays in the second-level cache while the left operand streams past it, a few rows at a time.
// Each result's arithmetic is fixed by k alone, so the work can be cut in whatever way is fastest.
namespace detcheck::cpu {
namespace {

using order::kProductBlock;

constexpr int64_t kStripRows = 8 * kTileRows;
constexpr int64_t kLookAhead = 16;
// The multiply-adds that are worth handing to another thread.
constexpr int64_t kSmallestTask = int64_t{1} << 18;
// Enough for threads that run at different speeds to finish together.
constexpr int64_t kTasksPerThread = 16;
// The most results for which the blocks of k become tasks of their own.
constexpr int64_t kLargestSplitResult = int64_t{1} << 15;

template <class T>
struct Scratch {
  alignas(64) T panels[kMostPanelBytes / sizeof(T)];
  alignas(64) T strip[kStripRows * kProductBlock];
  // What the panels hold, since a thread's next task often needs the same.
  uint64_t product = 0;
  const T* corner = nullptr;
};

template <class T>
Scratch<T>& scratch_of_thread() {
  thread_local const std::unique_ptr<Scratch<T>> scratch(new Scratch<T>);
  return *scratch;
}

struct Range {
  int64_t first;
  int64_t count;
};

struct Cut {
  int64_t total;
  int64_t step;

  int64_t parts() const { return divide_up(total, step); }
  Range part(int64_t number) const { return {number * step, std::min(step, total - number * step)}; }
};

// Into at most `parts` nearly equal multiples of `unit`.
Cut cut_evenly(int64_t total, int64_t parts, int64_t unit) {
  return {total, divide_up(divide_up(total, parts), unit) * unit};
}

// Rearranges rows of a transposed operand as tiles of [depth, kTileRows]. Read in place, each step in k
// would touch another cache line.
template <class T>
void pack_strip(const T* source, int64_t depth_stride, int64_t rows, int64_t depth, T* strip) {
  const int64_t whole = rows / kTileRows * kTileRows;
  for (int64_t k = 0; k < depth; ++k, source += depth_stride, strip += kTileRows) {
    if (k + kLookAhead < depth) prefetch(source + kLookAhead * depth_stride, rows * sizeof(T) + 63);
    for (int64_t row = 0; row < whole; row += kTileRows) {
      std::memcpy(strip + row * depth, source + row, kTileRows * sizeof(T));
    }
    for (int64_t row = whole; row < rows; ++row) strip[whole * depth + row - whole] = source[row];
  }
}

template <class T>
void look_ahead(TileRow<T>& job, const T* start, int64_t skipped, int64_t stride) {
  job.ahead = reinterpret_cast<uintptr_t>(start) + skipped * sizeof(T);
  job.ahead_stride = stride * sizeof(T);
}

// One block of k for a rectangle of one matrix. `job` says where the results go, and how.
template <class T>
void multiply_block(const TileKernels<T>& kernels, const Matrices<T>& p, uint64_t product, int64_t batch,
                    Range rows, Range depth, Range columns, TileRow<T> job) {
  constexpr int64_t kLine = 64 / sizeof(T);
  constexpr int64_t kStripLines = divide_up(kStripRows, kLine);
  Scratch<T>& scratch = scratch_of_thread<T>();
  const T* right = p.right.at(batch, depth.first, columns.first);
  if (scratch.product != product || scratch.corner != right) {
    kernels.pack_right(right, p.right.row_stride, p.right.column_stride, depth.count, columns.count,
                       scratch.panels);
    scratch.product = product;
    scratch.corner = right;
  }
  const bool packs_left = p.left.column_stride != 1;
  const bool has_next_block = depth.first + depth.count < p.k && p.right.column_stride == 1;
  int64_t next_block_column = 0;
  job.columns = columns.count;
  job.depth = depth.count;
  job.panels = scratch.panels;
  job.left_row_stride = packs_left ? 1 : p.left.row_stride;
  job.left_depth_stride = packs_left ? kTileRows : 1;
  for (int64_t row = 0; row < rows.count; row += kTileRows, job.results += kTileRows * job.result_stride) {
    job.rows = std::min(kTileRows, rows.count - row);
    job.left = p.left.at(batch, rows.first + row, depth.first);
    look_ahead(job, job.panels, 0, 0);
    if (packs_left) {
      const int64_t tile = row % kStripRows / kTileRows;
      if (tile == 0) {
        pack_strip(job.left, p.left.column_stride, std::min(kStripRows, rows.count - row), depth.count,
                   scratch.strip);
      }
      if (tile < kStripLines) {
        const int64_t next = row - tile * kTileRows + kStripRows;
        const int64_t skipped = next < rows.count ? next - row : depth.count * p.left.column_stride - row;
        look_ahead(job, job.left, skipped + (tile + 1) * kLine - 1, p.left.column_stride);
      } else if (has_next_block && next_block_column < columns.count) {
        look_ahead(job, right, depth.count * p.right.row_stride + next_block_column, p.right.row_stride);
        next_block_column += kLine;
      }
      job.left = scratch.strip + row % kStripRows * depth.count;
    } else if (p.left.row_stride == depth.count) {
      look_ahead(job, job.left, kTileRows * depth.count, kTileRows);
    } else {
      for (int64_t next = row + kTileRows; next < std::min(rows.count, row + 2 * kTileRows); ++next) {
        prefetch(p.left.at(batch, rows.first + next, depth.first), 256);
      }
    }
    kernels.multiply(job);
  }
}

// Adds up the results of the blocks, [blocks, batch, m, n], as one task would have.
template <class T>
void join_blocks(Machine& machine, const Matrices<T>& p, const T* blocks, int64_t count) {
  const int64_t size = p.batch * p.m * p.n;
  machine.pool.run_ranges(size, std::max<int64_t>(256, grain_of(count)), [&](int64_t begin, int64_t end) {
    T* sums = p.results;
    std::copy(blocks + begin, blocks + end, sums + begin);
    for (int64_t block = 1; block < count; ++block) {
      for (int64_t i = begin; i < end; ++i) sums[i] += blocks[block * size + i];
    }
    for (int64_t i = begin; i < end; ++i) {
      sums[i] = math::canonical(p.bias != nullptr ? sums[i] + p.bias[i % p.n] : sums[i]);
    }
  });
}

struct Plan {
  Cut rows;
  Cut columns;
  bool splits_depth;
};

template <class T>
Plan plan_tasks(const Matrices<T>& p, const TileKernels<T>& kernels, int threads) {
  const int64_t tile_width = kernels.width;
  const int64_t blocks = divide_up(p.k, kProductBlock);
  const int64_t widest = kernels.widest(std::min(p.k, kProductBlock));
  const int64_t worthwhile = divide_up(p.batch * p.m * std::max(p.n, tile_width) * p.k, kSmallestTask);
  // With several blocks, each task packs the right operand for itself.
  const int64_t per_thread = blocks == 1 ? kTasksPerThread : 2;
  const int64_t wanted = threads == 1 ? 1 : std::min(threads * per_thread, worthwhile);
  const bool splits_depth = wanted > 1 && blocks > 1 && p.batch * p.m * p.n <= kLargestSplitResult;
  const int64_t rectangles = divide_up(wanted, p.batch * (splits_depth ? blocks : 1));

  const int64_t fewest_columns = divide_up(p.n, widest);
  const int64_t row_parts =
      std::min(divide_up(rectangles, fewest_columns),
               divide_up(p.m, (blocks == 1 && p.left.column_stride == 1 ? 1 : 2) * kStripRows));
  const int64_t column_parts =
      std::max(fewest_columns, divide_up(std::min<int64_t>(rectangles, 2 * threads), row_parts));
  return {cut_evenly(p.m, row_parts, kTileRows), cut_evenly(p.n, column_parts, tile_width), splits_depth};
}

}  // namespace

template <class T>
void multiply_reference(Machine& machine, const Matrices<T>& p) {
  static std::atomic<uint64_t> products = 0;
  const uint64_t product = ++products;
  const TileKernels<T> kernels = tile_kernels<T>(machine.isa);
  const Plan plan = plan_tasks(p, kernels, machine.pool.threads());
  const Cut blocks{p.k, kProductBlock};
  const int64_t layers = plan.splits_depth ? blocks.parts() : 1;
  Tensor partial;
  if (plan.splits_depth) {
    partial = Tensor::uninitialized(math::kIsSingle<T> ? DType::Float32 : DType::Float64,
                                    {layers, p.batch, p.m, p.n});
  }
  T* const results = plan.splits_depth ? partial.data<T>() : p.results;

  const int64_t rectangles = plan.rows.parts() * plan.columns.parts();
  const int64_t grain = std::max<int64_t>(1, kSmallestTask / 2 / (plan.rows.step * plan.columns.step * p.k));
  machine.pool.run_ranges(layers * p.batch * rectangles, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t matrix = task / rectangles;
      const Range rows = plan.rows.part(task % plan.rows.parts());
      const Range columns = plan.columns.part(task % rectangles / plan.rows.parts());
      TileRow<T> job{};
      job.results = results + (matrix * p.m + rows.first) * p.n + columns.first;
      job.result_stride = p.n;
      if (plan.splits_depth) {
        multiply_block(kernels, p, product, matrix % p.batch, rows, blocks.part(matrix / p.batch), columns,
                       job);
        continue;
      }
      for (int64_t block = 0; block < blocks.parts(); ++block) {
        job.accumulate = block > 0;
        if (block + 1 == blocks.parts() && p.bias != nullptr) job.bias = p.bias + columns.first;
        multiply_block(kernels, p, product, matrix, rows, blocks.part(block), columns, job);
      }
    }
  });
  if (plan.splits_depth) join_blocks(machine, p, results, layers);
}

template void multiply_reference(Machine&, const Matrices<float>&);
template void multiply_reference(Machine&, const Matrices<double>&);

}  // namespace detcheck::cpu
