// Stands in for CUDA's driver and for CUPTI. The only kernel that it can run is the live probe's fingerprint,
// which it has compiled for the emulator.

#include <cuda_runtime.h>

#include <set>
#include <string_view>

#include "probes/python/detcheck/_recorder/cuda/digest.cu"  // NOLINT(bugprone-suspicious-include)
#include "probes/python/native/cupti_abi.h"

namespace {

namespace cupti = detcheck::cupti;

constexpr int kInvalidImage = 200;
constexpr int kNotFound = 500;

cupti::Callback subscribed = nullptr;
std::set<uint32_t> enabled;

void tell_of_launch(const char* name, const cupti::LaunchShape& shape) {
  const cupti::PlainLaunch parameters{nullptr, shape};
  const cupti::Call call{cupti::kOnEntry, "cuLaunchKernel", &parameters, nullptr, name};
  if (enabled.contains(cupti::kPlainLaunches[0]))
    subscribed(nullptr, cupti::kDriverDomain, cupti::kPlainLaunches[0], &call);
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }

int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int /*device*/) {
  *context = &enabled;
  return 0;
}

int cuCtxPushCurrent_v2(void* context) { return context == &enabled ? 0 : cudaErrorInvalidValue; }
int cuCtxPopCurrent_v2(void** /*context*/) { return 0; }

int cuModuleLoadData(void** module, const char* image) {
  *module = &enabled;
  const std::string_view start(image);
  return start.starts_with("\177ELF") || start.find(".entry") != std::string_view::npos ? 0 : kInvalidImage;
}

int cuModuleGetFunction(void** function, void* /*module*/, const char* name) {
  *function = reinterpret_cast<void*>(detcheck_digest);
  return std::string_view(name) == "detcheck_digest" ? 0 : kNotFound;
}

int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters,
                   void** /*extra*/) {
  if (function != reinterpret_cast<void*>(detcheck_digest)) return cudaErrorInvalidValue;
  tell_of_launch("detcheck_digest",
                 {{grid_x, grid_y, grid_z, block_x, block_y, block_z}, shared_bytes, stream});
  const cudaLaunchConfig_t config{
      {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, nullptr};
  return cudaLaunchKernelEx(&config, detcheck_digest, *static_cast<void**>(parameters[0]),
                            *static_cast<View*>(parameters[1]), *static_cast<Wide**>(parameters[2]));
}

int cuptiSubscribe(void** subscriber, cupti::Callback callback, void* /*user*/) {
  constexpr int kHasSubscriber = 39;
  if (subscribed != nullptr) return kHasSubscriber;
  subscribed = callback;
  *subscriber = static_cast<void*>(&subscribed);
  return 0;
}

int cuptiEnableCallback(uint32_t /*is_on*/, void* /*subscriber*/, int /*domain*/, uint32_t id) {
  enabled.insert(id);
  return 0;
}

// For the accelerator's own ops.
void pretend_to_launch(const char* name) { tell_of_launch(name, {{2, 1, 1, 128, 1, 1}, 0, nullptr}); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
