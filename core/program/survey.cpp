#include "core/program/survey.h"

#include <algorithm>

#include "core/program/autodiff.h"

namespace detcheck {
namespace {

DType type_for(const OpDef& op, Role role) {
  if (role == Role::Flag || (role == Role::Data && op.types == Types::Bools)) return DType::Bool;
  return role == Role::Index || role == Role::Size ? DType::Int64 : DType::Float32;
}

}  // namespace

OpSurvey survey(const OpDef& op) {
  const Model model;
  Builder builder(model);
  std::vector<Value> inputs;
  inputs.reserve(op.inputs.size());
  for (const InputDef& input : op.inputs) inputs.push_back(builder.new_slot(type_for(op, input.role)));
  Attributes attributes;
  for (const AttributeDef& attribute : op.attributes) {
    if (!attribute.required) continue;
    attributes.emplace(attribute.name, attribute.kind == AttributeDef::Kind::Type
                                           ? Attribute(std::string("float64"))
                                           : Attribute(int64_t{0}));
  }
  const Value result = builder.apply(op, inputs, attributes).front();

  OpSurvey found;
  if (is_float(result.dtype)) {
    const Context backward{{.phase = Phase::Backward}};
    builder.enter(backward);
    const std::vector<Value> gradients =
        differentiate(builder, result, scalar_like(result, 1), inputs,
                      [&](const Instruction& /*forward*/) { return Context(backward); });
    found.has_gradient =
        op.name != "Assign" && std::ranges::any_of(gradients, [](Value value) { return bool(value); });
  }
  for (const Instruction& instruction : builder.program().step) {
    if (instruction.op == nullptr || instruction.op->freedom == Freedom::None) continue;
    (instruction.site->phase == Phase::Backward ? found.backward : found.forward)
        .insert(instruction.op->freedom);
  }
  return found;
}

}  // namespace detcheck
