#pragma once

#include <span>
#include <string>

#include "core/base/error.h"
#include "kernels/common/walk.h"
#include "kernels/cuda/device.h"

namespace detcheck::cuda {

// Where each row-major position of a non-empty view lies in its storage. It is passed to kernels by value.
struct Strided {
  static constexpr int kMostAxes = 16;

  Strided() = default;
  Strided(std::span<const int64_t> view_sizes, std::span<const int64_t> view_strides, int64_t first = 0)
      : origin(first) {
    const Walk walk(view_sizes, view_strides);
    rank = walk.rank();
    if (rank > kMostAxes) {
      throw Error("CUDA kernels take views of at most " + std::to_string(kMostAxes) +
                  " axes that cannot be merged, but this one has " + std::to_string(rank));
    }
    for (int axis = 0; axis < rank; ++axis) {
      sizes[axis] = walk.axis(axis).size;
      strides[axis] = walk.axis(axis).source_stride;
    }
  }

  __device__ __forceinline__ int64_t offset(int64_t position) const {
    int64_t total = origin;
    for (int axis = 0; axis + 1 < rank; ++axis) {
      const int64_t rest = position / sizes[axis];
      total += (position - rest * sizes[axis]) * strides[axis];
      position = rest;
    }
    return total + position * strides[rank - 1];
  }

  int rank = 1;
  int64_t origin = 0;
  int64_t sizes[kMostAxes] = {};  // Innermost first.
  int64_t strides[kMostAxes] = {};
};

template <class T>
struct View {
  Span<T> storage;
  Strided layout;

  __device__ __forceinline__ T& operator[](int64_t position) const {
    return storage[layout.offset(position)];
  }
};

}  // namespace detcheck::cuda
