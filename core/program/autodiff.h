#pragma once

#include <functional>
#include <vector>

#include "core/program/builder.h"

namespace detcheck {

// Appends the backward pass of the step's instructions so far. Returns the gradient of `loss` for each
// of `leaves`, or no Value for one that the loss does not depend on. `seed` gives the loss's own, if that is
// needed, and `context_of` the context of a forward instruction's gradient.
std::vector<Value> differentiate(Builder& builder, Value loss, const std::function<Value()>& seed,
                                 const std::vector<Value>& leaves,
                                 const std::function<Context(const Instruction&)>& context_of);

}  // namespace detcheck
