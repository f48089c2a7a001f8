#pragma once

#include <map>
#include <span>

#include "core/events/forcing.h"

namespace detcheck {

// A deviation that is more than this many times what rounding explains is a fault.
constexpr double kMostRatio = 8;

// Each key that the candidate paired, with the rounding of the narrowest stretch that begins there.
std::vector<Noise> noises_for(std::span<const Deviation> deviations);

// What rounding explains. Without a perturbed run, that is only the rounding of the result itself.
class Yardstick {
 public:
  explicit Yardstick(std::span<const Deviation> perturbed = {});

  double explained(const Deviation& deviation) const;
  double ratio(const Deviation& deviation) const;
  bool is_fault(const Deviation& deviation) const { return ratio(deviation) > kMostRatio; }

 private:
  struct Change {
    double error = 0;
    double size = 0;
    int64_t elements = 0;
  };

  std::map<std::string, Change> changes_;  // By key.
};

}  // namespace detcheck
