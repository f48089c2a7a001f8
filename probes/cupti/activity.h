#pragma once

#include <map>
#include <span>

#include "core/backend/profiler.h"

namespace detcheck {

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
