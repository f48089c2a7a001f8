#pragma once

#include <cstddef>

#include "kernels/cuda/span.h"

// How a kernel finds its work and its shared memory.
namespace detcheck::cuda {

constexpr unsigned kWholeWarp = 0xffffffff;

// The emulator's cuda_runtime.h has its own.
#ifdef __CUDACC__
__device__ __forceinline__ std::byte* shared_bytes() {
  extern __shared__ __align__(16) std::byte block_memory[];
  return block_memory;
}
#endif

// The first `count` elements of the shared memory that the launch asked for.
template <class T>
__device__ __forceinline__ Span<T> shared_span(int64_t count) {
  return {reinterpret_cast<T*>(shared_bytes()), count};
}

// A thread of a grid-stride loop starts at its own number, and steps by the size of the grid.
__device__ __forceinline__ int64_t thread_number() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int64_t thread_count() { return int64_t{gridDim.x} * blockDim.x; }
__device__ __forceinline__ int lane_number() { return static_cast<int>(threadIdx.x % kWarp); }

__device__ __forceinline__ int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

}  // namespace detcheck::cuda
