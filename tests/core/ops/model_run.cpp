#include "tests/core/ops/model_run.h"

#include "core/model/document.h"

namespace detcheck {
namespace {

std::string in_quotes(const std::string& name) { return '"' + name + '"'; }

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

std::string node_text(const std::string& name, const std::string& op, const std::string& inputs,
                      const std::string& rest = "") {
  return R"({"name": ")" + name + R"(", "op": ")" + op + R"(", "inputs": [)" + inputs + "]" + rest + "}";
}

std::shared_ptr<const LoweredModel> model_of(const OneNode& node, const Tensors& weights) {
  Tensors values;
  std::string parameters;
  std::string inputs;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const std::string name = node.operands[i] ? "x" + std::to_string(i) : "";
    append(inputs, in_quotes(name));
    if (name.empty()) continue;
    values[name] = *node.operands[i];
    append(parameters, in_quotes(name) + ": 0");
  }
  std::string outputs;
  const size_t count = node.outputs != 0 ? node.outputs : find_op(node.op)->outputs;
  for (size_t i = 0; i < count; ++i) append(outputs, in_quotes("y" + std::to_string(i)));
  std::string forward =
      node_text("node", node.op, inputs,
                R"(, "attributes": {)" + node.attributes + R"(}, "outputs": [)" + outputs + "]");
  // An Assign has no result of its own to probe.
  if (node.op == "Assign" && weights.empty()) append(forward, node_text("assigned", "Identity", R"("y0")"));

  std::string state;
  std::string loss;
  for (const auto& [result, weight] : weights) {
    values["w" + result] = weight;
    append(state, in_quotes("w" + result) + ": 0");
    append(forward, node_text("p" + result, "Mul", in_quotes(result) + ", " + in_quotes("w" + result)));
    append(forward, node_text("s" + result, "ReduceSum", in_quotes("p" + result)));
    append(forward,
           node_text("c" + result, "Cast", in_quotes("s" + result), R"(, "attributes": {"to": 11})"));
    append(forward,
           node_text("l" + result, "Add", in_quotes("c" + result) + ", " + (loss.empty() ? "0" : loss)));
    loss = in_quotes("l" + result);
  }
  return lowered_with(R"({"steps": 1, "parameters": {)" + parameters + R"(}, "state": {)" + state +
                          R"(}, "forward": [)" + forward + "]" +
                          (loss.empty() ? "" : R"(, "loss": )" + loss) + "}",
                      values);
}

}  // namespace

std::shared_ptr<const LoweredModel> lowered_with(const std::string& text, const Tensors& values) {
  Model model = ModelDocument::parse(text, "model.json").to_model();
  for (auto* tensors : {&model.parameters, &model.state}) {
    for (TensorSpec& tensor : *tensors) {
      if (!values.contains(tensor.name)) continue;
      tensor.values = values.at(tensor.name);
      tensor.dtype = tensor.values.dtype();
    }
  }
  return std::make_shared<const LoweredModel>(std::move(model));
}

Tensors probes_of(const std::shared_ptr<const LoweredModel>& model, const Device& device) {
  Tensors probes;
  const std::unique_ptr<Run> run = execute(model, {.entropy = 0}, device);
  while (const Event* event = run->next()) {
    if (const auto* invalid = event->as<Invalid>()) throw InvalidValue(invalid->cause);
    if (const auto* probe = event->as<Probe>())
      probes[probe->name == "assigned" ? "y0" : probe->name] = run->inspector()->operand(0);
  }
  return probes;
}

std::shared_ptr<const LoweredModel> OneNode::forward() const { return model_of(*this, {}); }

std::shared_ptr<const LoweredModel> OneNode::training(const Tensors& weights) const {
  return model_of(*this, weights);
}

}  // namespace detcheck
