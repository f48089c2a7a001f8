#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace detcheck::cuda {

constexpr int kWarp = 32;
constexpr int kBlockThreads = 256;

// The emulator's cuda_runtime.h has its own, which checks each access.
#ifdef __CUDACC__
template <class T>
__device__ __forceinline__ T* device_address(T* data, int64_t index, int64_t /*size*/) {
  return data + index;
}
#endif

// An array in device or shared memory. Kernels reach memory in no other way.
template <class T>
struct Span {
  T* data = nullptr;
  int64_t size = 0;

  __device__ __forceinline__ T& operator[](int64_t index) const { return *device_address(data, index, size); }
  __device__ __forceinline__ bool exists() const { return data != nullptr; }
};

}  // namespace detcheck::cuda
