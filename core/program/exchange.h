#pragma once

#include "core/program/builder.h"
#include "core/program/kernel_rules.h"

namespace detcheck {

// One synchronous worker's side of a parameter.
struct Contribution {
  Value parameter;
  Value gradient;
  std::vector<Value> indices;  // If the gradient is zero outside the rows that these name.
};

// The indices of the Gathers of whole rows that `gradient` comes from; none if it comes from anything else.
std::vector<Value> indices_behind(Builder& builder, Value gradient);

// Sets each worker's gradient to the mean of them all.
void average_gradients(Builder& builder, KernelRules& rules, const std::string& parameter,
                       const std::vector<Contribution>& workers);

}  // namespace detcheck
