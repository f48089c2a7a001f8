#include "core/engine/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/engine/machine.h"
#include "core/model/readers.h"
#include "core/program/autodiff.h"
#include "core/program/signature.h"

namespace detcheck {
namespace {

constexpr std::array<std::string_view, 12> kArithmetic = {
    "Abs", "Add", "Cast", "Div", "Less", "Maximum", "Minimum", "Mul", "Reciprocal", "Sqrt", "Sub", "Where"};

class Names {
 public:
  void bind(const std::string& name, Value value) {
    if (!values_.emplace(name, value).second) throw Error(fmt::format("duplicate name `{}`", name));
  }
  Value operator()(const std::string& name) const {
    if (!values_.contains(name)) throw Error(fmt::format("nothing is named `{}`", name));
    return values_.at(name);
  }

 private:
  std::map<std::string, Value> values_;
};

void lower_node(const Node& node, Builder& builder, Names& names) {
  try {
    const OpDef& op = op_of(node);
    if (op.name == "Assign") throw Misfit("only a model file has variables");
    builder.enter(node.name, op.name, Phase::Forward, node.line);
    Attributes attributes = attributes_of(node, op);
    const std::vector<Value> results =
        builder.apply(op, inputs_of(node, op, builder, std::cref(names)), std::move(attributes));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.outputs[i].empty()) names.bind(node.outputs[i], results[i]);
    }
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", node.name, error.what()));
  }
}

void lower_backward(const PlanSpec& spec, Builder& builder, Names& names) {
  const Value result = names(spec.backward->of);
  const Value seed = names(spec.backward->gradient);
  if (seed.dtype != result.dtype) throw Error("a gradient must have the type of what it is the gradient of");
  std::vector<Value> leaves;
  leaves.reserve(spec.inputs.size());
  for (const auto& [name, dtype] : spec.inputs) leaves.push_back(names(name));
  const std::vector<Value> gradients = differentiate(
      builder, result, [&] { return seed; }, leaves,
      [](const Instruction& one) { return Context{*one.site}; });
  for (size_t i = 0; i < leaves.size(); ++i) {
    names.bind("grad:" + spec.inputs[i].first, gradients[i] ? gradients[i] : emit("ZerosLike", {leaves[i]}));
  }
}

bool overlap(const Tensor& a, const Tensor& b) {
  return a.has_storage() && std::less()(a.bytes(), b.bytes() + b.byte_size()) &&
         std::less()(b.bytes(), a.bytes() + a.byte_size());
}

}  // namespace

PlanSpec read_plan(const std::string& json) {
  const JsonTree tree = parse_json(json);
  const std::filesystem::path path = "plan";
  const Field root(tree, path);
  root.allow_keys({"inputs", "forward", "backward", "outputs"});
  PlanSpec spec;
  for (const Field& input : root.required("inputs").members()) {
    const size_t type = input.choice("type", {kDTypeNames.begin(), kDTypeNames.end()});
    spec.inputs.emplace_back(input.key(), static_cast<DType>(type));
  }
  for (const Field& node : root.required("forward").items()) spec.nodes.push_back(read_node(node));
  if (const std::optional<Field> backward = root.find_set("backward")) {
    backward->allow_keys({"of", "gradient"});
    spec.backward = {backward->required("of").name(), backward->required("gradient").name()};
  }
  for (const Field& output : root.required("outputs").items()) spec.outputs.push_back(output.name());
  return spec;
}

Plan::Plan(const PlanSpec& spec) {
  const Model defaults;
  Builder builder(defaults);
  Names names;
  for (const auto& [name, dtype] : spec.inputs) {
    names.bind(name, builder.new_slot(dtype));
    inputs_.push_back({name, dtype, names(name).slot});
  }
  for (const Node& node : spec.nodes) lower_node(node, builder, names);
  if (spec.backward) lower_backward(spec, builder, names);
  for (const std::string& name : spec.outputs) outputs_.push_back(names(name).slot);
  constants_ = std::move(builder.program().constants);
  keep_needed(std::move(builder.program().step));
}

void Plan::keep_needed(std::vector<Instruction> all) {
  is_read_.resize(constants_.size());
  for (const Slot output : outputs_) is_read_[output] = true;
  std::vector<bool> is_needed = is_read_;
  for (auto instruction = all.rbegin(); instruction != all.rend(); ++instruction) {
    if (!is_needed[instruction->output]) continue;
    if (!is_read_[instruction->output]) instruction->last_reads.push_back(instruction->output);
    for (size_t i = 0; i < instruction->inputs.size(); ++i) {
      const Slot input = instruction->inputs[i];
      if (input != kNoSlot) is_needed[input] = true;
      if (!instruction->reads(i) || is_read_[input]) continue;
      is_read_[input] = true;
      instruction->last_reads.push_back(input);
    }
    is_arithmetic_ = is_arithmetic_ && std::ranges::count(kArithmetic, instruction->op->name) > 0;
    instructions_.push_back(std::move(*instruction));
  }
  std::ranges::reverse(instructions_);
  for (size_t slot = 0; slot < constants_.size(); ++slot) {
    if (!is_needed[slot]) constants_[slot] = {};
  }
}

bool Plan::may_write(const Tensor& memory, const Instruction& writer,
                     const std::vector<Tensor>& inputs) const {
  const bool may_replace = is_arithmetic_ && outputs_.size() == 1 && &writer == &instructions_.back();
  return std::ranges::all_of(inputs, [&](const Tensor& input) {
    const bool is_same = input.bytes() == memory.bytes() && input.byte_size() == memory.byte_size() &&
                         input.dtype() == memory.dtype();
    return is_same ? may_replace : !overlap(input, memory);
  });
}

std::vector<Tensor> Plan::run(Backend& backend, const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& memory) const {
  std::vector<Tensor> slots = constants_;
  for (Tensor& constant : slots) {
    if (constant.has_storage()) constant = backend.from_host(constant);
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs[i].dtype() != inputs_[i].dtype) {
      throw Misfit(fmt::format("`{}` is {}, but the plan takes {}", inputs_[i].name,
                               name_of(inputs[i].dtype()), name_of(inputs_[i].dtype)));
    }
    slots[inputs_[i].slot] = inputs[i];
  }
  std::vector<const Tensor*> operands;
  for (const Instruction& instruction : instructions_) {
    operands.clear();
    for (const Slot input : instruction.inputs)
      operands.push_back(input != kNoSlot ? &slots[input] : nullptr);
    const size_t output = std::ranges::find(outputs_, instruction.output) - outputs_.begin();
    const bool offers = output < memory.size() && memory[output].has_storage() &&
                        may_write(memory[output], instruction, inputs);
    const OpCall call{AttributeReader(instruction.attributes),
                      operands,
                      backend,
                      {KernelFamily::Reference},
                      draw_key_of(instruction, 0, 0)};
    if (offers) backend.offer(memory[output]);
    try {
      slots[instruction.output] = evaluate(*instruction.op, call, instruction.dtype);
    } catch (...) {
      backend.offer({});
      throw;
    }
    if (offers) backend.offer({});
    for (const Slot slot : instruction.last_reads) slots[slot].release();
  }
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const Slot output : outputs_) results.push_back(slots[output]);
  return results;
}

}  // namespace detcheck
