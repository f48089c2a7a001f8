#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "core/base/error.h"
#include "core/math/order.h"
#include "kernels/common/dispatch.h"
#include "kernels/cuda/span.h"

namespace detcheck::cuda {

inline void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  const std::string reason = cudaGetErrorString(status);
  cudaGetLastError();  // Or the next call would report it again.
  throw Error("CUDA failed " + std::string(doing) + ": " + reason);
}

struct Grid {
  int64_t blocks = 1;
  size_t shared_bytes = 0;
};

// A stream of the current device, which may be someone else's.
struct Stream {
  cudaStream_t handle = nullptr;
  int multiprocessors = 1;

  // Every kernel loops over its blocks' work, so no grid needs to be larger than one that fills the card.
  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), Grid grid, const Arguments&... arguments) const {
    constexpr int64_t kBlocksPerMultiprocessor = 32;
    if (grid.blocks == 0) return;
    cudaLaunchConfig_t config = {};
    config.gridDim.x =
        static_cast<unsigned>(std::min(grid.blocks, multiprocessors * kBlocksPerMultiprocessor));
    config.blockDim.x = kBlockThreads;
    config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = handle;
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "to run a kernel");
  }
};

inline Grid thread_each(int64_t count) { return {divide_up(count, kBlockThreads)}; }
inline Grid warp_each(int64_t count) { return {divide_up(count, kBlockThreads / kWarp)}; }

}  // namespace detcheck::cuda
