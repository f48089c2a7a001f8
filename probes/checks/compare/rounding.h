#pragma once

#include <optional>

#include "core/events/target.h"
#include "core/report/report.h"

namespace detcheck {

struct SideGap {
  Difference difference;
  bool is_rounding = false;
  std::optional<SideErrors> errors;  // If the op can run in a wider type than its own.
};

// How the inspected op's results on the other side differ from its own, and whether another order of the
// same arithmetic could explain that. Nothing if the op cannot be run there, or gives the same bits.
std::optional<SideGap> measure_gap(const Op& op, Inspector& inspector);

}  // namespace detcheck
