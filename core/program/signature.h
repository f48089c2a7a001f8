#pragma once

#include <functional>
#include <vector>

#include "core/program/builder.h"

// Checks a node against its op's definition. Each function throws Misfit with the cause.
namespace detcheck {

const OpDef& op_of(const Node& node);

// The node's attributes, each in the form that its op reads.
Attributes attributes_of(const Node& node, const OpDef& op);

// The node's inputs, with each literal in the type that the op needs there.
std::vector<Value> inputs_of(const Node& node, const OpDef& op, Builder& builder,
                             const std::function<Value(const std::string&)>& read);

}  // namespace detcheck
