#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/engine/executor.h"

namespace detcheck {

using Tensors = std::map<std::string, Tensor>;

// The model of this text, in which the named tensors have these values.
std::shared_ptr<const LoweredModel> lowered_with(const std::string& text, const Tensors& values = {});

// The last value of each probe. An `invalid` finding is thrown as InvalidValue.
Tensors probes_of(const std::shared_ptr<const LoweredModel>& model, const Device& device);

// A model of one node, whose operands are the parameters x0, x1, ... and whose results are y0, y1, ...
struct OneNode {
  std::string op;
  std::string attributes;                       // The members of a JSON object.
  std::vector<std::optional<Tensor>> operands;  // Nothing for one that is skipped.
  size_t outputs = 0;                           // Of an op that has any number.

  std::shared_ptr<const LoweredModel> forward() const;
  // With a loss: the sum of each result y times the weights "y", for those that have weights.
  std::shared_ptr<const LoweredModel> training(const Tensors& weights) const;
};

}  // namespace detcheck
