#pragma once

#include "core/math/order.h"
#include "kernels/common/combine.h"

// The pieces of the reference order that reductions, softmax and scatter share.
namespace detcheck::cpu {

template <Combine How, class T>
DETCHECK_INLINE void combine_into(T* __restrict totals, const T* __restrict terms, int64_t count) {
  for (int64_t i = 0; i < count; ++i) totals[i] = combined<How>(totals[i], terms[i]);
}

// Joins `count` adjacent rows into the first, in a tree of neighbours: 0 with 1, 2 with 3, and so on up.
template <Combine How, class T>
DETCHECK_INLINE void join_pairwise(T* rows, int64_t count, int64_t width) {
  for (int64_t gap = 1; gap < count; gap *= 2) {
    for (int64_t i = 0; i + gap < count; i += 2 * gap) {
      combine_into<How>(rows + i * width, rows + (i + gap) * width, width);
    }
  }
}

// Folds the upper half of 2 * Stride lanes onto the lower, down to one lane.
template <Combine How, int64_t Stride, class T>
DETCHECK_INLINE T fold_lanes(T* lanes) {
  if constexpr (Stride == 0) {
    return lanes[0];
  } else {
    combine_into<How>(lanes, lanes + Stride, Stride);
    return fold_lanes<How, Stride / 2>(lanes);
  }
}

// Element i goes to lane i mod Lanes.
template <Combine How, int64_t Lanes, class T>
DETCHECK_INLINE T fold_through(const T* terms, int64_t count) {
  alignas(64) T lanes[Lanes];
  for (T& lane : lanes) lane = neutral<How, T>();
  int64_t done = 0;
  for (; done + Lanes <= count; done += Lanes) combine_into<How>(lanes, terms + done, Lanes);
  combine_into<How>(lanes, terms + done, count - done);
  return fold_lanes<How, Lanes / 2>(lanes);
}

// One chunk of adjacent elements. Unused lanes change no bit, so short chunks can do with fewer.
template <Combine How, class T>
DETCHECK_INLINE T fold_chunk(const T* terms, int64_t count) {
  if (count <= 16) return fold_through<How, 16>(terms, count);
  return fold_through < How, How == Combine::Add ? order::kSumLanes : 32 > (terms, count);
}

}  // namespace detcheck::cpu
