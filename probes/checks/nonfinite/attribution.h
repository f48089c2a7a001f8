#pragma once

#include <vector>

#include "core/events/target.h"
#include "probes/checks/nonfinite/element_origins.h"

namespace detcheck {

// Says where each NaN and Inf that an op wrote came from: one ElementOrigins for each of the op's writes,
// given one for each of its reads. `here` is the op's own link, but for its kind, count and `nan`.
//
// With an inspector it is an experiment. An element that is still bad when every bad operand is made
// finite was born here; one that is bad when only one chain's elements are left came from that chain.
// Without, every bad operand is taken to reach every bad result, and the links say that they are untested.
std::vector<ElementOrigins> attribute(const Op& op, const std::vector<ElementOrigins>& reads,
                                      const Link& here, Inspector* inspector);

}  // namespace detcheck
