#include "kernels/cpu/fold.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

using order::kSumLanes;

// The columns that are summed side by side; their lanes fit the second-level cache.
template <class T>
constexpr int64_t kStrip = 512 / sizeof(T);

// The tensor is cut along n into chunks, and along inner into strips. A piece is one strip of one
// chunk; it is folded by one thread, into a row of [outer, chunks, inner].
struct Pieces {
  int64_t n;
  int64_t inner;
  int64_t chunk_length;
  int64_t chunks;
  int64_t strips;
};

template <Combine How, class T>
DETCHECK_INLINE void fold_strip(const T* terms, int64_t rows, int64_t stride, int64_t width, T* totals) {
  alignas(64) T lanes[kSumLanes * kStrip<T>];
  for (int64_t first = 0; first < rows; first += kSumLanes) {
    const int64_t count = std::min(kSumLanes, rows - first);
    // Whole rows lie end to end, so one long run covers all their lanes.
    const int64_t runs = width == stride ? 1 : count;
    const int64_t length = width == stride ? count * width : width;
    for (int64_t run = 0; run < runs; ++run) {
      const T* source = terms + (first + run) * stride;
      if (first == 0) {
        std::copy_n(source, length, lanes + run * width);
      } else {
        combine_into<How>(lanes + run * width, source, length);
      }
    }
  }
  int64_t used = std::min(rows, kSumLanes);
  for (int64_t half = kSumLanes / 2; half > 0; half /= 2) {
    if (used <= half) continue;
    combine_into<How>(lanes, lanes + half * width, (used - half) * width);
    used = half;
  }
  for (int64_t i = 0; i < width; ++i) totals[i] = math::canonical(lanes[i]);
}

template <Combine How, class T>
DETCHECK_INLINE void fold_pieces(const Pieces& pieces, const T* terms, T* totals, int64_t begin,
                                 int64_t end) {
  if (pieces.inner == 1 && pieces.chunks == 1) {
    for (int64_t row = begin; row < end; ++row) {
      totals[row] = math::canonical(fold_chunk<How>(terms + row * pieces.n, pieces.n));
    }
    return;
  }
  for (int64_t piece = begin; piece < end; ++piece) {
    const int64_t row = piece / pieces.strips;
    const int64_t column = piece % pieces.strips * kStrip<T>;
    const int64_t first = row % pieces.chunks * pieces.chunk_length;
    const int64_t length = std::min(pieces.chunk_length, pieces.n - first);
    const T* source = terms + (row / pieces.chunks * pieces.n + first) * pieces.inner + column;
    if (pieces.inner == 1) {
      totals[row] = fold_chunk<How>(source, length);
    } else {
      const int64_t width = std::min(kStrip<T>, pieces.inner - column);
      fold_strip<How>(source, length, pieces.inner, width, totals + row * pieces.inner + column);
    }
  }
}

// As frameworks do, a native sum with few results gives each thread an equal share of the terms.
int64_t chunk_length(const Tensor& tensor, const KernelChoice& kernel, int threads) {
  const int64_t n = tensor.shape()[1];
  if (kernel.family == KernelFamily::Reference) return order::kSumChunk;
  const bool shared = tensor.shape()[0] < threads && tensor.size() >= 2 * kGrain;
  return shared ? divide_up(n, threads) : n;
}

template <Combine How, class T>
Tensor reduce_by(Machine& machine, const Tensor& tensor, const KernelChoice& kernel) {
  const int64_t outer = tensor.shape()[0];
  const int64_t n = tensor.shape()[1];
  const int64_t inner = tensor.shape()[2];
  Tensor result = machine.new_result(tensor.dtype(), {outer, inner});
  if (tensor.size() == 0) {
    std::fill_n(result.data<T>(), result.size(), How == Combine::Add ? T(0) : neutral<How, T>());
    return result;
  }

  const int64_t length = std::min(n, chunk_length(tensor, kernel, machine.pool.threads()));
  const Pieces pieces{n, inner, length, divide_up(n, length), divide_up(inner, kStrip<T>)};
  const Tensor parts =
      pieces.chunks == 1 ? result : Tensor::uninitialized(tensor.dtype(), {outer, pieces.chunks, inner});
  const auto fold = compiled_for<fold_pieces<How, T>>(machine.isa);
  machine.pool.run_ranges(
      outer * pieces.chunks * pieces.strips, grain_of(length * std::min(inner, kStrip<T>)),
      [&](int64_t begin, int64_t end) { fold(pieces, tensor.data<T>(), parts.data<T>(), begin, end); });
  if (pieces.chunks == 1) return result;

  machine.pool.run_ranges(outer, grain_of(pieces.chunks * inner), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      T* chunks = parts.data<T>() + row * pieces.chunks * inner;
      join_pairwise<How>(chunks, pieces.chunks, inner);
      for (int64_t i = 0; i < inner; ++i) result.data<T>()[row * inner + i] = math::canonical(chunks[i]);
    }
  });
  return result;
}

}  // namespace

Tensor reduce(Machine& machine, Combine combine, const Tensor& tensor, const KernelChoice& kernel) {
  return visit_number("reduction", tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    if (combine == Combine::Add) return reduce_by<Combine::Add, T>(machine, tensor, kernel);
    if (combine == Combine::Min) return reduce_by<Combine::Min, T>(machine, tensor, kernel);
    if (combine == Combine::Max) return reduce_by<Combine::Max, T>(machine, tensor, kernel);
    throw Error("the reduction kernel takes only Add, Min and Max");
  });
}

}  // namespace detcheck::cpu
