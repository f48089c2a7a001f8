#include "core/program/survey.h"

#include <algorithm>

#include "core/program/autodiff.h"

namespace detcheck {
namespace {

DType type_for(const OpDef& op, Role role) {
  if (role == Role::Flag || (role == Role::Data && op.types == Types::Bools)) return DType::Bool;
  return role == Role::Index || role == Role::Size ? DType::Int64 : DType::Float32;
}

Attribute example_of(AttributeDef::Kind kind) {
  if (kind == AttributeDef::Kind::Type) return std::string("float64");
  return kind == AttributeDef::Kind::List ? Attribute(Shape{1}) : Attribute(int64_t{0});
}

void add_findings(const OpDef& op, const Attributes& attributes, OpSurvey& found) {
  const Model model;
  Builder builder(model);
  std::vector<Value> inputs;
  inputs.reserve(op.inputs.size());
  for (const InputDef& input : op.inputs) inputs.push_back(builder.new_slot(type_for(op, input.role)));
  const Value result = builder.apply(op, inputs, attributes).front();

  if (is_float(result.dtype)) {
    const Context backward{{.phase = Phase::Backward}};
    builder.enter(backward);
    const std::vector<Value> gradients = differentiate(
        builder, result, [&] { return result; }, inputs,
        [&](const Instruction& /*forward*/) { return Context(backward); });
    found.has_gradient =
        op.name != "Assign" && std::ranges::any_of(gradients, [](Value value) { return bool(value); });
  }
  for (const Instruction& instruction : builder.program().step) {
    if (instruction.op == nullptr || instruction.op->freedom == Freedom::None) continue;
    (instruction.site->phase == Phase::Backward ? found.backward : found.forward)
        .insert(instruction.op->freedom);
  }
}

}  // namespace

OpSurvey survey(const OpDef& op) {
  Attributes required;
  for (const AttributeDef& attribute : op.attributes) {
    if (attribute.required) required.emplace(attribute.name, example_of(attribute.kind));
  }
  OpSurvey found;
  add_findings(op, required, found);
  // A mode may lower to other kernels than the default does.
  for (const AttributeDef& attribute : op.attributes) {
    std::vector<Attribute> modes(attribute.choices.begin(), attribute.choices.end());
    if (attribute.fallback == Attribute(int64_t{0})) modes.emplace_back(int64_t{1});
    for (const Attribute& mode : modes) {
      Attributes attributes = required;
      attributes.emplace(attribute.name, mode);
      add_findings(op, attributes, found);
    }
  }
  return found;
}

}  // namespace detcheck
