#pragma once

// The part of the CUDA runtime that the backend uses, for the host compiler.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "tests/emulator/threads.h"

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDevice = 101,
  cudaErrorLaunchFailure = 719,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost = 2 };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold = 4 };
constexpr unsigned cudaStreamNonBlocking = 1;

using dim3 = detcheck::emulator::Extent;
using cudaStream_t = struct CUstream_st*;
using cudaMemPool_t = struct CUmemPoolHandle_st*;

struct cudaDeviceProp {
  char name[256];
  int major;
  int minor;
  int multiProcessorCount;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value);
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream);

namespace detcheck::emulator {
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, size_t parameter_bytes,
                   const std::function<void()>& thread);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...),
                "a kernel's parameters are copied as bytes");
  const std::tuple<Parameters...> parameters(arguments...);
  return detcheck::emulator::launch(*config, reinterpret_cast<const void*>(kernel),
                                    (sizeof(Parameters) + ... + 0), [&] { std::apply(kernel, parameters); });
}

inline const dim3& threadIdx = detcheck::emulator::place.thread;
inline const dim3& blockIdx = detcheck::emulator::place.block;
inline const dim3& blockDim = detcheck::emulator::place.block_size;
inline const dim3& gridDim = detcheck::emulator::place.grid_size;

inline void __syncthreads() { detcheck::emulator::wait_for_block(); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = detcheck::emulator::exchange(mask, bits, lane_mask);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Threads take turns, so a plain update is atomic. In float32, the hardware's flushes denormals.
template <class T>
T atomicAdd(T* target, T update) {
  const auto flushed = [](T x) {
    if constexpr (std::is_same_v<T, float>)
      return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.F, x) : x;
    return x;
  };
  const T old = *target;
  *target = flushed(flushed(old) + flushed(update));
  return old;
}

template <class T>
T atomicCAS(T* target, T expected, T wanted) {
  T old;
  std::memcpy(&old, target, sizeof old);
  if (old == expected) std::memcpy(target, &wanted, sizeof wanted);
  return old;
}
// NOLINTEND(readability-identifier-naming)

namespace detcheck::cuda {

template <class T>
__forceinline__ T* device_address(T* data, int64_t index, int64_t size) {
  return static_cast<T*>(emulator::checked_address(data, index, size, sizeof(T), alignof(T)));
}

inline std::byte* shared_bytes() { return emulator::shared_memory(); }

}  // namespace detcheck::cuda
