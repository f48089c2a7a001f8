#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace detcheck {

struct KernelLaunch {
  std::string name;
  std::array<int64_t, 3> grid{};
  std::array<int64_t, 3> block{};
  int64_t stream = 0;
  double microseconds = 0;
  int64_t step = 0;  // The first in which its op launched it.

  bool is_like(const KernelLaunch& other) const {
    return name == other.name && grid == other.grid && block == other.block;
  }
};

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
