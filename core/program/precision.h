#pragma once

#include "core/program/builder.h"

namespace detcheck {

// The type that a model of this precision keeps such a tensor in.
inline DType held_type(Precision precision, DType dtype) {
  return precision == Precision::Float64 && dtype == DType::Float32 ? DType::Float64 : dtype;
}

// Applies a node's op in its own precision, or else the model's, with casts on the way in and out. Their
// gradients round the backward pass in the same way.
std::vector<Value> apply_in_precision(Builder& builder, const Node& node, const OpDef& op,
                                      std::vector<Value> inputs, Attributes attributes);

}  // namespace detcheck
