#pragma once

#include <array>
#include <cstdint>

// The little of CUPTI's callback interface that the live probe uses, so that building it takes no toolkit.
// Unlike the activity records, it is the same in every version. A test holds it to NVIDIA's headers.
namespace detcheck::cupti {

constexpr int kDriverDomain = 1;
constexpr int kOnEntry = 0;
// cuLaunchKernel and cuLaunchCooperativeKernel, then cuLaunchKernelEx; each also for a thread's own stream.
constexpr std::array<uint32_t, 4> kPlainLaunches = {307, 442, 477, 478};
constexpr std::array<uint32_t, 2> kConfiguredLaunches = {652, 653};

struct LaunchShape {
  std::array<unsigned, 6> sizes;  // Three of the grid, and three of the block.
  unsigned shared_bytes;
  void* stream;
};

struct PlainLaunch {
  void* function;
  LaunchShape shape;
};

struct ConfiguredLaunch {
  const LaunchShape* shape;
};

// The start of CUpti_CallbackData.
struct Call {
  int site;
  const char* function;
  const void* parameters;
  void* result;
  const char* kernel;
};

using Callback = void (*)(void* user, int domain, uint32_t id, const void* call);
using Subscribe = int (*)(void** subscriber, Callback callback, void* user);
using Enable = int (*)(uint32_t is_on, void* subscriber, int domain, uint32_t id);

}  // namespace detcheck::cupti
