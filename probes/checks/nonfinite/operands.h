#pragma once

#include "core/events/target.h"
#include "probes/checks/nonfinite/link.h"

namespace detcheck {

// Fills in the element at which the inspected op first made the link's value, and what it computed there.
// `substitutes` are its operands without the NaNs and Infs that came from elsewhere.
void describe_element(const Op& op, Inspector& inspector, const std::vector<Tensor>& substitutes,
                      size_t write, int64_t at, Link& link);

}  // namespace detcheck
