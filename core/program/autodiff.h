#pragma once

#include <functional>
#include <vector>

#include "core/program/builder.h"

namespace detcheck {

// Appends the backward pass of the step's instructions so far. Returns the gradient of `loss` for each
// of `leaves`, times `seed`, or no Value for one that the loss does not depend on. `context_of` gives the
// context of a forward instruction's gradient.
std::vector<Value> differentiate(Builder& builder, Value loss, Value seed, const std::vector<Value>& leaves,
                                 const std::function<Context(const Instruction&)>& context_of);

}  // namespace detcheck
