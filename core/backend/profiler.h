#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/events/kernel_launch.h"

namespace detcheck {

// Names a device's work for outside profilers, and tells which kernels each op launched.
class Profiler {
 public:
  struct Records {
    std::vector<std::pair<uint64_t, KernelLaunch>> launches;  // With their ops' tags, oldest first.
    std::string gap;                                          // Why some may be missing.
  };

  virtual ~Profiler() = default;
  // Ranges may overlap, since runs are read side by side.
  virtual uint64_t begin_range(const std::string& name) = 0;
  virtual void end_range(uint64_t range) = 0;
  // The kernels launched until end_op are recorded, unless the tag is 0.
  virtual void begin_op(const std::string& name, uint64_t tag) = 0;
  virtual void end_op() = 0;
  // Those not yet collected. The device must have finished its work.
  virtual Records collect() = 0;
};

}  // namespace detcheck
