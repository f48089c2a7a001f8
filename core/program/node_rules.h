#pragma once

#include <optional>
#include <set>
#include <string>

#include "core/model/model.h"
#include "core/program/builder.h"

namespace detcheck {

// Applies a model's `kernels`. The most particular choice wins: a rule for the lowered name, the node's
// own `kernel`, a rule for the node's name, then the last glob that matches either.
class KernelRules {
 public:
  explicit KernelRules(const Model& model) : model_(&model) {}

  // `lowered` is a name such as "send1:backward", or the node's own.
  std::optional<KernelFamily> choose(const std::string& lowered, const std::string& node,
                                     std::optional<KernelFamily> own);
  // Throws Error for a rule that no call has matched, since it is likely misspelt.
  void check_all_matched() const;

 private:
  const Model* model_;
  std::set<std::string> names_;
};

// Whether a rule's name or glob covers this name.
bool matches(const std::string& pattern, const std::string& name);

// The type that a model of this precision keeps such a tensor in.
inline DType held_type(Precision precision, DType dtype) {
  return precision == Precision::Float64 && dtype == DType::Float32 ? DType::Float64 : dtype;
}

// Applies a node's op in its own precision, or else the model's, with casts on the way in and out. Their
// gradients round the backward pass in the same way.
std::vector<Value> apply_in_precision(Builder& builder, const Node& node, const OpDef& op,
                                      std::vector<Value> inputs, Attributes attributes);

}  // namespace detcheck
