// The first pass folds each chunk of [outer, n, inner] into [outer, chunks, inner]. Later passes join the
// chunks. A lane belongs to one thread, and every fold follows lane numbers, so the grid affects no bit.

#include "kernels/cuda/fold.h"
#include "kernels/cuda/kernels.h"

namespace detcheck::cuda {

using order::kSumChunk;

constexpr int kSharers = kBlockThreads / kWarp;
// A power of two, so that each group is a subtree of the pairwise join.
constexpr int64_t kJoinGroup = 64;

// For an inner size of 1: a warp for each chunk, whose threads read adjacent terms.
template <Combine How, class T>
__global__ void fold_rows(Span<const T> terms, int64_t n, int64_t chunks, Span<T> parts) {
  for (int64_t part = thread_number() / kWarp; part < parts.size; part += thread_count() / kWarp) {
    const int64_t first = part % chunks * kSumChunk;
    const int64_t start = part / chunks * n + first;
    const T total =
        fold_chunk<How, T>(lesser(kSumChunk, n - first), [&](int64_t i) { return terms[start + i]; });
    if (lane_number() == 0) parts[part] = math::canonical(total);
  }
}

// A block for 32 adjacent parts. A warp reads adjacent columns, and the warps share out the lanes.
template <Combine How, class T>
__global__ void fold_columns(Span<const T> terms, int64_t n, int64_t chunks, int64_t inner, Span<T> parts) {
  const Span<T> shares = shared_span<T>(kBlockThreads);
  const auto sharer = static_cast<int>(threadIdx.x / kWarp);
  for (int64_t strip = int64_t{blockIdx.x} * kWarp; strip < parts.size; strip += int64_t{gridDim.x} * kWarp) {
    const int64_t part = strip + lane_number();
    const int64_t first = part / inner % chunks * kSumChunk;
    const int64_t start = (part / inner / chunks * n + first) * inner + part % inner;
    const int64_t length = part < parts.size ? lesser(kSumChunk, n - first) : 0;
    shares[threadIdx.x] =
        fold_own_lanes<How, kSharers, T>(sharer, length, [&](int64_t i) { return terms[start + i * inner]; });
    __syncthreads();
    if (sharer == 0 && part < parts.size) {
      T lanes[kSharers];
      for (int i = 0; i < kSharers; ++i) lanes[i] = shares[i * kWarp + lane_number()];
      parts[part] = math::canonical(fold_halves<How>(lanes));
    }
    __syncthreads();
  }
}

// A thread for each group of chunks in a column.
template <Combine How, class T>
__global__ void join_chunks(Span<const T> parts, int64_t chunks, int64_t groups, int64_t inner,
                            Span<T> joined) {
  for (int64_t i = thread_number(); i < joined.size; i += thread_count()) {
    const int64_t first = i / inner % groups * kJoinGroup;
    PairwiseJoin<How, T> join;
    for (int64_t chunk = first; chunk < lesser(chunks, first + kJoinGroup); ++chunk) {
      join.add(parts[(i / inner / groups * chunks + chunk) * inner + i % inner]);
    }
    joined[i] = math::canonical(join.total());
  }
}

namespace {

template <Combine How, class T>
Tensor reduce_by(Gpu& gpu, const Tensor& tensor) {
  const int64_t outer = tensor.shape()[0];
  const int64_t n = tensor.shape()[1];
  const int64_t inner = tensor.shape()[2];
  if (n == 0 && How == Combine::Add) return gpu.zeros(tensor.dtype(), {outer, inner});

  int64_t chunks = std::max<int64_t>(1, divide_up(n, kSumChunk));
  Tensor parts = gpu.allocate(tensor.dtype(), {outer, chunks, inner});
  if (inner == 1 && n > kSharers) {
    gpu.stream().launch(fold_rows<How, T>, warp_each(parts.size()), span_of<const T>(tensor), n, chunks,
                        span_of<T>(parts));
  } else {
    gpu.stream().launch(fold_columns<How, T>, {divide_up(parts.size(), kWarp), kBlockThreads * sizeof(T)},
                        span_of<const T>(tensor), n, chunks, inner, span_of<T>(parts));
  }
  while (chunks > 1) {
    const int64_t groups = divide_up(chunks, kJoinGroup);
    Tensor joined = gpu.allocate(tensor.dtype(), {outer, groups, inner});
    gpu.stream().launch(join_chunks<How, T>, thread_each(joined.size()), span_of<const T>(parts), chunks,
                        groups, inner, span_of<T>(joined));
    parts = std::move(joined);
    chunks = groups;
  }
  return parts.reshaped({outer, inner});
}

}  // namespace

Tensor reduce(Gpu& gpu, Combine combine, const Tensor& tensor) {
  return visit_number("reduction", tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    if (combine == Combine::Add) return reduce_by<Combine::Add, T>(gpu, tensor);
    if (combine == Combine::Min) return reduce_by<Combine::Min, T>(gpu, tensor);
    if (combine == Combine::Max) return reduce_by<Combine::Max, T>(gpu, tensor);
    throw Error("the reduction kernel takes only Add, Min and Max");
  });
}

}  // namespace detcheck::cuda
