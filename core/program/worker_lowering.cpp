#include "core/program/worker_lowering.h"

#include <fmt/format.h>

#include "core/model/pins.h"
#include "core/program/autodiff.h"
#include "core/program/node_rules.h"
#include "core/program/optimizer.h"
#include "core/program/signature.h"

namespace detcheck {

using Kind = Binding::Kind;

WorkerLowering::WorkerLowering(Builder& builder, KernelRules& rules, SavedState& saved,
                               const WorkerLowering* first)
    : model_(builder.model()),
      builder_(builder),
      rules_(rules),
      scope_(model_),
      variables_(builder_, scope_, first != nullptr ? &first->variables_ : nullptr, saved),
      reduce_(builder_, scope_, rules_) {
  survey_nodes();
}

void WorkerLowering::compute_gradients() {
  declare_tensors();
  variables_.probe_all(Phase::Init);
  lower_nodes(model_.forward, Phase::Forward);
  if (model_.loss.empty()) return probe_results();
  lower_backward();
  reduce_.unscale(trained_);
}

Contribution WorkerLowering::contribution(const std::string& parameter) const {
  return {scope_.find(parameter).value, scope_.find("grad:" + parameter).value, indices_.at(parameter)};
}

void WorkerLowering::apply_gradients() {
  if (!model_.loss.empty()) lower_update();
  variables_.probe_all(Phase::Update);
}

void WorkerLowering::survey_nodes() {
  for (const auto* nodes : {&model_.forward, &model_.gradients, &model_.update}) {
    for (const Node& node : *nodes) {
      nodes_[node.name] = &node;
      read_names_.insert(node.when);
      for (const Operand& input : node.inputs) read_names_.insert(input.name);
      if (node.op == "Assign" && !node.inputs.empty()) {
        (nodes == &model_.forward ? assigned_in_forward_ : assigned_later_).insert(node.inputs[0].name);
      }
    }
  }
  read_names_.insert(model_.loss);
  if (model_.optimizer) read_names_.insert({model_.optimizer->when, model_.optimizer->lr_name});
}

void WorkerLowering::enter(const Node& node, Phase phase) {
  const OpDef* op = find_op(node.op);
  const Site site{.node = node.name,
                  .op = node.op,
                  .phase = phase,
                  .source = node.source,
                  .unit = node.name,
                  .pin = kernel_pin(node.name),
                  .note = node.note.empty() && op != nullptr ? std::string(op->framework_note) : node.note,
                  .allow_nonfinite = node.allow_nonfinite};
  const std::string lowered = phase == Phase::Backward ? node.name + ":backward" : node.name;
  builder_.enter({site, node.line, rules_.choose(lowered, node.name, node.kernel), node.on_host});
}

void WorkerLowering::declare_tensors() {
  const Value step = builder_.new_slot(DType::Int64);
  builder_.program().step_numbers.push_back(step.slot);
  scope_.bind("step", {step});
  scope_.bind("worker", {scalar_like(step, builder_.worker())});
  for (const TensorSpec& tensor : model_.parameters) variables_.declare_given(tensor, Kind::Parameter);
  for (const TensorSpec& tensor : model_.state) variables_.declare_given(tensor, Kind::State);
  if (const std::optional<OptimizerSpec>& optimizer = model_.optimizer) {
    variables_.declare_scalar("optimizer.step", DType::Int64, 0, optimizer->line);
    for (const TensorSpec& parameter : model_.parameters) {
      for (const std::string& slot : slot_names(*optimizer)) {
        variables_.declare_slot(slot, parameter.name, optimizer->initial_accumulator_value, optimizer->line);
      }
    }
  }
  reduce_.declare(variables_);
  for (const TensorSpec& tensor : model_.inputs) {
    variables_.declare_given(tensor, Kind::Fixed);
    builder_.program().names.emplace(scope_.find(tensor.name).value.slot, tensor.name);
  }
}

Value WorkerLowering::gate_named(const std::string& name) {
  if (name.empty()) return {};
  const Value gate = scope_.find(name).value;
  if (gate.dtype != DType::Bool) {
    throw Misfit(fmt::format("`when` must name a bool, but `{}` is {}", name, name_of(gate.dtype)));
  }
  return gate;
}

void WorkerLowering::lower_nodes(const std::vector<Node>& nodes, Phase phase, Value gate) {
  for (const Node& node : nodes) {
    enter(node, phase);
    const OpDef& op = op_of(node);
    Attributes attributes = attributes_of(node, op);
    const std::vector<Value> inputs = inputs_of(node, op, builder_, [&](const std::string& name) {
      const Binding& binding = scope_.find(name);
      // The backward pass needs the value as it was when this node read it.
      const bool may_change =
          assigned_in_forward_.contains(name) || (model_.workers.is_async && binding.kind != Kind::Fixed);
      return phase == Phase::Forward && may_change ? emit("Identity", {binding.value}) : binding.value;
    });
    if (op.name == "Dropout" && builder_.worker() == 0 && !model_.loss.empty() &&
        (inputs.size() < 3 || !inputs[2])) {
      builder_.program().idle_dropouts.push_back(intern(builder_.context().site));
    }
    std::vector<Value> results = apply_in_precision(builder_, node, op, inputs, std::move(attributes));
    if (op.name == "Assign") {
      results[0] = assign(node, results[0], gate);
    } else if (!node.when.empty()) {
      throw Misfit("only Assign takes `when`");
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      scope_.bind(node.outputs[i], {results[i]});
      builder_.program().names.emplace(results[i].slot, node.outputs[i]);
    }
  }
}

Value WorkerLowering::assign(const Node& node, Value value, Value gate) {
  const std::string& name = node.inputs[0].name;
  if (name.empty() || scope_.find(name).kind == Kind::Fixed) {
    throw Misfit("its first input must name a parameter, state or gradient");
  }
  const Binding target = scope_.find(name);
  builder_.context().gate = both(gate, gate_named(node.when)).slot;
  builder_.store(target.value, value, target.kind == Kind::Parameter);
  builder_.context().gate = kNoSlot;
  const bool is_read = !node.outputs.empty() && read_names_.contains(node.outputs[0]);
  return is_read ? emit("StopGradient", {target.value}) : value;
}

void WorkerLowering::probe_results() {
  for (const Node& node : model_.forward) {
    enter(node, Phase::Forward);
    for (const std::string& name : node.outputs) {
      if (node.op == "Assign" || name.empty() || read_names_.contains(name)) continue;
      builder_.probe(scope_.find(name).value, name, Part::Result);
    }
  }
}

void WorkerLowering::lower_update() {
  lower_nodes(model_.gradients, Phase::Reduce);
  for (const TensorSpec& parameter : model_.parameters) {
    const std::string name = "grad:" + parameter.name;
    builder_.enter(name, "Gradient", Phase::Reduce, parameter.line);
    builder_.probe(scope_.find(name).value, name, Part::Gradient);
    // A rule may name these whether or not they turn out to have work.
    for (const std::string prefix : {"reduce:", "optimizer:"}) {
      rules_.choose(prefix + parameter.name, prefix + parameter.name, std::nullopt);
    }
  }
  const Value gate = reduce_.finish(trained_);
  if (model_.optimizer) lower_optimizer(*model_.optimizer, gate);
  // Without an optimizer, these nodes are the update.
  lower_nodes(model_.update, Phase::Update, model_.optimizer ? Value{} : gate);
  reduce_.adjust_scale();
}

void WorkerLowering::lower_backward() {
  builder_.enter(model_.loss, "loss", Phase::Forward, model_.loss_line);
  const Value loss = scope_.find(model_.loss).value;
  if (!is_float(loss.dtype)) {
    throw Misfit(fmt::format("the loss must be of a floating-point type, but is {}", name_of(loss.dtype)));
  }
  builder_.probe(loss, model_.loss, Part::Loss);

  std::vector<Value> leaves;
  leaves.reserve(model_.parameters.size());
  for (const TensorSpec& parameter : model_.parameters) leaves.push_back(scope_.find(parameter.name).value);
  builder_.context().site.phase = Phase::Backward;
  const auto seed = [&, scale = reduce_.seed_for(loss)] { return emit("BroadcastLike", {scale, loss}); };
  const std::vector<Value> gradients =
      differentiate(builder_, loss, seed, leaves, [&](const Instruction& forward) {
        enter(*nodes_.at(forward.site->node), Phase::Backward);
        return builder_.context();
      });
  // A rule may name the gradient of a node that turns out to have none.
  for (const Node& node : model_.forward) rules_.choose(node.name + ":backward", node.name, node.kernel);

  for (size_t i = 0; i < leaves.size(); ++i) {
    const TensorSpec& parameter = model_.parameters[i];
    const std::string name = "grad:" + parameter.name;
    builder_.enter(name, "Gradient", Phase::Backward, parameter.line);
    // Its own slot, because two parameters may share a gradient and Assign writes only one.
    scope_.bind(name, {gradients[i] ? emit("Identity", {gradients[i]}) : emit("ZerosLike", {leaves[i]}),
                       Kind::Gradient});
    if (gradients[i] || (assigned_later_.contains(name) && is_float(leaves[i].dtype))) {
      trained_.push_back(parameter.name);
      const bool travels = gradients[i] && model_.workers.are_replicas();
      indices_[parameter.name] = travels ? indices_behind(builder_, gradients[i]) : std::vector<Value>();
    }
  }
}

void WorkerLowering::lower_optimizer(const OptimizerSpec& optimizer, Value allowed) {
  Value gate;
  const auto enter_update = [&](const std::string& name) {
    builder_.enter(name, kOptimizerNames[static_cast<size_t>(optimizer.type)], Phase::Update, optimizer.line);
    builder_.context().kernel = rules_.choose(name, name, std::nullopt);
    builder_.context().gate = gate.slot;
  };
  enter_update("optimizer");
  gate = both(allowed, gate_named(optimizer.when));
  enter_update("optimizer");
  const Value rate = optimizer.lr_name.empty() ? builder_.scalar(DType::Float64, optimizer.lr)
                                               : cast(scope_.find(optimizer.lr_name).value, DType::Float64);
  const StepFactors factors = begin_update(builder_, optimizer, emit("Reshape", {rate, integers(rate, {})}),
                                           scope_.find("optimizer.step").value);
  for (const std::string& parameter : trained_) {
    enter_update("optimizer:" + parameter);
    std::map<std::string, Value> slots;
    for (const std::string& slot : slot_names(optimizer))
      slots[slot] = scope_.find(slot_name(slot, parameter)).value;
    update_parameter(builder_, optimizer, factors, scope_.find(parameter).value,
                     scope_.find("grad:" + parameter).value, slots);
  }
}

}  // namespace detcheck
