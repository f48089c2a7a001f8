#pragma once

#include "core/events/target.h"
#include "probes/checks/nonfinite/link.h"

namespace detcheck {

// Fills in the element at which the inspected op first made the link's value, and what it computed there.
// `substitutes` are its operands without the NaNs and Infs that came from elsewhere.
void describe_element(const Event& event, Inspector& inspector, const std::vector<Tensor>& substitutes,
                      size_t write, int64_t at, Link& link);

// Without case, underscores or PyTorch's namespace and overload: "aten.log_.default" is "log". TensorFlow's
// "AddV2" is "add".
std::string plain_name(std::string_view op);

}  // namespace detcheck
