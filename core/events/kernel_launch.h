#pragma once

#include <array>
#include <cstdint>
#include <string>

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

}  // namespace detcheck
