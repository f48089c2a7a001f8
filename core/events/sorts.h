#pragma once

#include <cstdint>
#include <vector>

namespace detcheck {

enum class Sort : uint8_t { Finite, Inf, Nan };
// Of each element of a tensor, in row-major order. Empty unless it holds floats.
using Sorts = std::vector<Sort>;

// Puts a finite value in place of some NaNs and Infs of an op's operands.
struct Repair {
  double stand_in = 1;
  std::vector<Sorts> replaced;  // By position in the reads. An element stays where this says `Finite`.
};

}  // namespace detcheck
