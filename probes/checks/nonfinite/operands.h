#pragma once

#include "core/events/target.h"
#include "probes/checks/nonfinite/link.h"

namespace detcheck {

// Fills in the element at which the inspected op first made the link's value, and what it computed there.
void describe_element(const Event& event, Inspector& inspector, size_t write, int64_t at, Link& link);

// Without case, underscores or PyTorch's namespace and overload: "aten.log_.default" is "log". TensorFlow's
// "AddV2" is "add".
std::string plain_name(std::string_view op);

}  // namespace detcheck
