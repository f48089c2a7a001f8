#include "core/program/signature.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/program/node_rules.h"

namespace detcheck {
namespace {

// ONNX's TensorProto.DataType, in the order of DType.
constexpr std::array<int64_t, 7> kOnnxTypeCodes = {1, 11, 10, 16, 6, 7, 9};

std::optional<Attribute> type_name(const Attribute& given) {
  const auto* text = std::get_if<std::string>(&given);
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    if (text != nullptr ? equal_but_for_case(*text, kDTypeNames[i]) : given == Attribute(kOnnxTypeCodes[i])) {
      return std::string(kDTypeNames[i]);
    }
  }
  return std::nullopt;
}

Attribute checked(const AttributeDef& definition, const Attribute& given) {
  using Kind = AttributeDef::Kind;
  const auto* whole = std::get_if<int64_t>(&given);
  const auto* text = std::get_if<std::string>(&given);
  std::string wanted;
  switch (definition.kind) {
    case Kind::Integer:
      if (whole != nullptr) return given;
      wanted = "a whole number";
      break;
    case Kind::Number:
      if (whole != nullptr) return static_cast<double>(*whole);
      if (std::holds_alternative<double>(given)) return given;
      wanted = "a number";
      break;
    case Kind::Text:
      for (const std::string_view choice : definition.choices) {
        if (text != nullptr && equal_but_for_case(*text, choice)) return std::string(choice);
      }
      wanted = fmt::format("one of {}", fmt::join(definition.choices, ", "));
      break;
    case Kind::List:
      if (std::holds_alternative<Shape>(given)) return given;
      wanted = "a list of whole numbers";
      break;
    case Kind::SeedOrNull:
      if (whole != nullptr || std::holds_alternative<std::monostate>(given)) return given;
      wanted = "a whole number or null";
      break;
    case Kind::Type:
      if (const auto name = type_name(given)) return *name;
      wanted = fmt::format("one of {}, or its number in ONNX", fmt::join(kDTypeNames, ", "));
      break;
  }
  throw Misfit(fmt::format("attribute `{}` must be {}", definition.name, wanted));
}

[[noreturn]] void throw_unknown_attribute(const OpDef& op, const std::string& name) {
  const auto input = std::ranges::find(op.inputs, name, &InputDef::name);
  if (input != op.inputs.end()) {
    throw Misfit(fmt::format("`{}` is not an attribute of {}, but its input number {}", name, op.name,
                             input - op.inputs.begin() + 1));
  }
  std::vector<std::string> known;
  known.reserve(op.attributes.size());
  for (const AttributeDef& attribute : op.attributes) known.emplace_back(attribute.name);
  std::string hint = suggest_nearest(name, known);
  if (hint.empty())
    hint = known.empty() ? "; it takes none" : fmt::format("; it takes {}", fmt::join(known, ", "));
  throw Misfit(fmt::format("unknown attribute `{}`{}", name, hint));
}

bool is_given(const Operand& operand) { return operand.literal || !operand.name.empty(); }

void check_input_count(const Node& node, const OpDef& op) {
  std::vector<std::string_view> names;
  names.reserve(op.inputs.size());
  for (const InputDef& input : op.inputs) names.push_back(input.name);
  if (node.inputs.size() > op.inputs.size() && op.inputs.back().presence != Presence::Repeated) {
    throw Misfit(fmt::format("it has {}, but {} takes only {}", counted(std::ssize(node.inputs), "input"),
                             op.name, fmt::join(names, ", ")));
  }
  for (size_t i = 0; i < std::max(op.inputs.size(), node.inputs.size()); ++i) {
    if (op.input(i).presence == Presence::Optional || (i < node.inputs.size() && is_given(node.inputs[i])))
      continue;
    throw Misfit(
        fmt::format("input `{}` is missing; {} takes {}", op.input(i).name, op.name, fmt::join(names, ", ")));
  }
}

Tensor literal_as(const Tensor& literal, DType dtype, std::string_view input) {
  Tensor converted = literal.converted(dtype);
  for (int64_t i = 0; i < literal.size() && !is_float(dtype); ++i) {
    if (converted.at(i) != literal.at(i)) {
      throw Misfit(
          fmt::format("input `{}` must be {}, which cannot hold {}", input, name_of(dtype), literal.at(i)));
    }
  }
  return converted;
}

// The type of an op whose Data inputs are all literals.
DType type_of_literals(const Node& node, const OpDef& op) {
  bool all_bools = true;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const std::optional<Tensor>& literal = node.inputs[i].literal;
    if (literal && op.input(i).role == Role::Data) all_bools = all_bools && literal->dtype() == DType::Bool;
  }
  if (op.types == Types::Bools || (op.types == Types::Any && all_bools)) return DType::Bool;
  // A cast says what the type is to be, so nothing may be rounded on the way there.
  const std::optional<Tensor>& first = node.inputs.front().literal;
  return op.name == "Cast" && first ? first->dtype() : DType::Float32;
}

DType literal_type(Role role, DType data_type) {
  if (role == Role::Flag) return DType::Bool;
  if (role == Role::Index || role == Role::Size) return DType::Int64;
  return role == Role::Scale || (role == Role::Number && !is_float(data_type)) ? DType::Float64 : data_type;
}

// What an input of this type should have been instead, or "".
std::string_view wanted_type(Role role, Types types, DType dtype) {
  const bool data = role == Role::Data;
  if (role == Role::Flag || (data && types == Types::Bools)) return dtype == DType::Bool ? "" : "bool";
  if (role == Role::Index || role == Role::Size) return is_integer(dtype) ? "" : "int32 or int64";
  if (role == Role::Number || (data && types == Types::Numbers))
    return dtype != DType::Bool ? "" : "a number";
  return (role == Role::Scale || (data && types == Types::Floats)) && !is_float(dtype)
             ? "a floating-point type"
             : "";
}

}  // namespace

const OpDef& op_of(const Node& node) {
  const OpDef* op = find_op(node.op);
  if (op != nullptr && !op->internal) return *op;
  std::vector<std::string> names;
  for (const OpDef& known : all_ops()) {
    if (!known.internal) names.emplace_back(known.name);
  }
  const std::string hint = suggest_nearest(node.op, names);
  throw Misfit(
      fmt::format("unknown op `{}`{}", node.op, hint.empty() ? "; `detcheck ops` lists them" : hint));
}

Attributes attributes_of(const Node& node, const OpDef& op) {
  Attributes attributes;
  for (const auto& [name, given] : node.attributes) {
    const auto definition = std::ranges::find(op.attributes, name, &AttributeDef::name);
    if (definition == op.attributes.end()) throw_unknown_attribute(op, name);
    attributes.emplace(name, checked(*definition, given));
  }
  for (const AttributeDef& definition : op.attributes) {
    if (definition.required && !attributes.contains(definition.name)) {
      throw Misfit(fmt::format("attribute `{}` is missing", definition.name));
    }
  }
  if (op.outputs == kAnyOutputs) attributes.emplace(kOutputCount, std::ssize(node.outputs));
  return attributes;
}

std::vector<Value> inputs_of(const Node& node, const OpDef& op, Builder& builder,
                             const std::function<Value(const std::string&)>& read) {
  check_input_count(node, op);
  if (node.outputs.size() > op.outputs) {
    throw Misfit(fmt::format("it lists {} outputs, but {} has {}", node.outputs.size(), op.name, op.outputs));
  }
  std::vector<Value> inputs(node.inputs.size());
  std::optional<size_t> typed_by;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = node.inputs[i].name;
    if (name.empty()) continue;
    inputs[i] = read(name);
    const Role role = op.input(i).role;
    const std::string_view wanted = wanted_type(role, op.types, inputs[i].dtype);
    if (!wanted.empty()) {
      throw Misfit(fmt::format("input `{}` must be {}, but `{}` is {}", op.input(i).name, wanted, name,
                               name_of(inputs[i].dtype)));
    }
    if (role != Role::Data && role != Role::Like) continue;
    if (!typed_by) typed_by = i;
    if (inputs[*typed_by].dtype != inputs[i].dtype) {
      throw Misfit(fmt::format("`{}` is {} but `{}` is {}; give them one type with Cast",
                               node.inputs[*typed_by].name, name_of(inputs[*typed_by].dtype), name,
                               name_of(inputs[i].dtype)));
    }
  }
  const DType data_type =
      typed_by ? inputs[*typed_by].dtype : held_type(builder.model().precision, type_of_literals(node, op));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<Tensor>& literal = node.inputs[i].literal) {
      const InputDef& input = op.input(i);
      inputs[i] = builder.constant(literal_as(*literal, literal_type(input.role, data_type), input.name));
    }
  }
  return inputs;
}

}  // namespace detcheck
