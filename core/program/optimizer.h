#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/program/builder.h"

// The optimizers as ordinary ops, with PyTorch's formulas.
namespace detcheck {

// The tensors that the optimizer keeps for each parameter, such as "m".
std::vector<std::string> slot_names(const OptimizerSpec& optimizer);

// What the updates of all parameters share. The numbers are float64 scalars, so that 1 - beta^t keeps
// its digits.
struct StepFactors {
  Value rate;
  Value first_step;       // bool
  Value step_size;        // The rate, after Adam's first bias correction or Adagrad's decay.
  Value mean_correction;  // The first bias correction.
  Value root_correction;  // The root of the second.
};

// Advances `count`, the number of updates so far.
StepFactors begin_update(Builder& builder, const OptimizerSpec& optimizer, Value rate, Value count);

void update_parameter(Builder& builder, const OptimizerSpec& optimizer, const StepFactors& factors,
                      Value parameter, Value gradient, const std::map<std::string, Value>& slots);

}  // namespace detcheck
