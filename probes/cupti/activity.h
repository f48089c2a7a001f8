#pragma once

#include <cupti.h>

#include <map>
#include <span>

#include "core/backend/backend.h"

namespace detcheck {

// The record changes with the toolkit's version.
#if CUDA_VERSION >= 13000
using KernelRecord = CUpti_ActivityKernel10;
#else
using KernelRecord = CUpti_ActivityKernel9;
#endif

// The kinds before it are those that frameworks' profilers use.
constexpr CUpti_ExternalCorrelationKind kOpCorrelation = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2;

// Reads CUPTI's activity buffers, and joins each kernel to the op that launched it.
class ActivityLog {
 public:
  void read(std::span<uint8_t> buffer);
  void note_dropped(size_t records) { dropped_ += records; }
  // A kernel and its op may come in different buffers, in either order, so this follows a flush.
  Profiler::Records take();

 private:
  // By correlation id, which rises with each call to CUDA.
  std::multimap<uint32_t, KernelLaunch> kernels_;
  std::map<uint32_t, uint64_t> tags_;
  size_t dropped_ = 0;
  bool unreadable_ = false;
};

}  // namespace detcheck
