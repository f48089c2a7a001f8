#pragma once

#include "core/math/order.h"
#include "kernels/common/combine.h"
#include "kernels/cuda/device.h"

// The pieces of the reference order that reductions, softmax and scatter share.
namespace detcheck::cuda {

// Folds the upper half of the values onto the lower, down to one.
template <Combine How, int Count, class T>
__device__ __forceinline__ T fold_halves(T (&values)[Count]) {
#pragma unroll
  for (int half = Count / 2; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < half; ++i) values[i] = combined<How>(values[i], values[i + half]);
  }
  return values[0];
}

// Combines the terms of the lanes `first`, `first + Sharers` and so on, of a chunk that is shared among
// `Sharers` threads. What is left of the fold is to fold the threads' results.
template <Combine How, int Sharers, class T, class Term>
__device__ __forceinline__ T fold_own_lanes(int first, int64_t length, Term term) {
  constexpr int kOwn = order::kSumLanes / Sharers;
  T lanes[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) lanes[i] = neutral<How, T>();
  for (int64_t start = first; start < length; start += order::kSumLanes) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (start + i * Sharers < length) lanes[i] = combined<How>(lanes[i], term(start + i * Sharers));
    }
  }
  return fold_halves<How>(lanes);
}

// A whole warp folds one chunk, and each of its threads gets the result.
template <Combine How, class T, class Term>
__device__ __forceinline__ T fold_chunk(int64_t length, Term term) {
  T total = fold_own_lanes<How, kWarp, T>(lane_number(), length, term);
  for (int half = kWarp / 2; half > 0; half /= 2) {
    total = combined<How>(total, __shfl_xor_sync(kWholeWarp, total, half));
  }
  return total;
}

// The pairwise join of parts that come one at a time. It holds one subtree for each set bit of the count.
template <Combine How, class T>
class PairwiseJoin {
 public:
  __device__ __forceinline__ void add(T part) {
    for (int64_t rest = count_++; rest % 2 == 1; rest /= 2) part = combined<How>(subtrees_[--depth_], part);
    subtrees_[depth_++] = part;
  }

  // Of at least one part.
  __device__ __forceinline__ T total() const {
    T total = subtrees_[depth_ - 1];
    for (int i = depth_ - 2; i >= 0; --i) total = combined<How>(subtrees_[i], total);
    return total;
  }

 private:
  T subtrees_[32];  // No tensor has 2^32 chunks.
  int depth_ = 0;
  int64_t count_ = 0;
};

}  // namespace detcheck::cuda
