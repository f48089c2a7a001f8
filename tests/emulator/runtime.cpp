// Work is done as it is queued, so one stream stands for all.

#include "tests/emulator/runtime.h"

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <chrono>
#include <utility>

#include "core/base/demangle.h"
#include "kernels/cuda/cuda_backend.h"

namespace detcheck::emulator {
namespace {

constexpr size_t kMostParameterBytes = 4096;
constexpr unsigned kMostBlocks = 0x7fffffff;
// Few, so that small tests reach both the kernels that fill a card and those that do not.
constexpr int kMultiprocessors = 8;

std::string last_message;
int64_t waits = 0;
uint64_t launches = 0;  // Seeds each launch's order.

cudaError_t failure(cudaError_t status, std::string message) {
  last_message = std::move(message);
  return status;
}

std::string kernel_name(const void* kernel) {
  Dl_info symbol;
  const bool found = dladdr(kernel, &symbol) != 0 && symbol.dli_sname != nullptr;
  return found ? demangled(symbol.dli_sname) : "a kernel";
}

// Stands for CUPTI. Its times are the host's, and say nothing of a GPU's.
class LaunchLog : public Profiler {
 public:
  static inline LaunchLog* listening = nullptr;

  uint64_t begin_range(const std::string& /*name*/) override { return 0; }
  void end_range(uint64_t /*range*/) override {}
  void begin_op(const std::string& /*name*/, uint64_t tag) override {
    tag_ = tag;
    listening = tag != 0 ? this : nullptr;
  }
  void end_op() override { listening = nullptr; }
  Records collect() override { return std::exchange(records_, {}); }

  void add(KernelLaunch launch) { records_.launches.emplace_back(tag_, std::move(launch)); }

 private:
  uint64_t tag_ = 0;
  Records records_;
};

}  // namespace

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, size_t parameter_bytes,
                   const std::function<void()>& thread) {
  const dim3& grid = config.gridDim;
  const dim3& block = config.blockDim;
  if (grid.y != 1 || grid.z != 1 || block.y != 1 || block.z != 1) {
    return failure(cudaErrorInvalidConfiguration, "only one-dimensional launches are emulated");
  }
  if (grid.x == 0 || grid.x > kMostBlocks || block.x == 0 || block.x > kMostBlockThreads ||
      config.dynamicSmemBytes > kMostSharedBytes || parameter_bytes > kMostParameterBytes) {
    return failure(cudaErrorInvalidConfiguration, "the launch is beyond the card's limits");
  }
  const auto start = std::chrono::steady_clock::now();
  const std::string fault = run_grid(grid.x, block.x, config.dynamicSmemBytes, launches++, thread);
  if (!fault.empty()) return failure(cudaErrorLaunchFailure, fault + " of " + kernel_name(kernel));
  if (LaunchLog::listening != nullptr) {
    const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    LaunchLog::listening->add({kernel_name(kernel), {grid.x, 1, 1}, {block.x, 1, 1}, 0, taken.count()});
  }
  return cudaSuccess;
}

std::unique_ptr<Backend> make_backend(int ordinal) {
  return make_cuda_backend("emulated-cuda", ordinal, [] { return std::make_unique<LaunchLog>(); });
}

int64_t synchronizations() { return waits; }

}  // namespace detcheck::emulator

namespace emulator = detcheck::emulator;

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"emulated card", 8, 0, emulator::kMultiprocessors};
  return cudaSetDevice(device);
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : emulator::failure(cudaErrorInvalidDevice, "invalid device ordinal");
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*status*/) { return emulator::last_message.c_str(); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* /*stream*/, unsigned /*flags*/) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* /*pool*/, int device) { return cudaSetDevice(device); }

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*attribute*/, void* /*value*/) {
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) {
  ++emulator::waits;
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t /*stream*/) {
  *memory = emulator::allocate(bytes);
  return *memory != nullptr ? cudaSuccess : emulator::failure(cudaErrorMemoryAllocation, "out of memory");
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t /*stream*/) {
  return emulator::release(memory) ? cudaSuccess : emulator::failure(cudaErrorInvalidValue, "no allocation");
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = emulator::kDeviceBytes;
  *free = *total - emulator::bytes_in_use();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t /*stream*/) {
  if (kind == cudaMemcpyHostToDevice) target = emulator::host_range(target, bytes);
  if (kind == cudaMemcpyDeviceToHost) source = emulator::host_range(source, bytes);
  if (target == nullptr || source == nullptr || emulator::is_on_device(target) ||
      emulator::is_on_device(source)) {
    return emulator::failure(cudaErrorInvalidValue, "a copy is out of bounds, or goes the other way");
  }
  std::memcpy(target, source, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t /*stream*/) {
  std::byte* start = emulator::host_range(target, bytes);
  if (start == nullptr) return emulator::failure(cudaErrorInvalidValue, "a fill is out of bounds");
  std::memset(start, value, bytes);
  return cudaSuccess;
}
