#include "core/program/precision.h"

namespace detcheck {
namespace {

DType working_type(Precision precision, const OpDef& op) {
  if (precision == Precision::Float64) return DType::Float64;
  if (precision == Precision::Float32 || !op.is_product) return DType::Float32;
  return precision == Precision::MixedFloat16 ? DType::Float16 : DType::BFloat16;
}

}  // namespace

std::vector<Value> apply_in_precision(Builder& builder, const Node& node, const OpDef& op,
                                      std::vector<Value> inputs, Attributes attributes) {
  const Precision model_precision = builder.model().precision;
  const DType held = held_type(model_precision, DType::Float32);
  const DType working = working_type(node.precision.value_or(model_precision), op);
  // These two say for themselves what type their result has.
  const bool keeps_types = op.name == "Cast" || op.name == "Assign";
  if (op.name == "Cast") {
    auto& target = std::get<std::string>(attributes.at("to"));
    target = name_of(held_type(model_precision, *dtype_named(target)));
  }
  bool converted = false;
  for (size_t i = 0; i < inputs.size() && !keeps_types; ++i) {
    if (!inputs[i] || op.input(i).role != Role::Data || inputs[i].dtype != held) continue;
    inputs[i] = cast(inputs[i], working);
    converted = true;
  }
  std::vector<Value> results = builder.apply(op, std::move(inputs), std::move(attributes));
  for (Value& result : results) {
    if (result)
      result = cast(result,
                    converted && result.dtype == working ? held : held_type(model_precision, result.dtype));
  }
  return results;
}

}  // namespace detcheck
