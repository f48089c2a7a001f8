#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/program/autodiff.h"
#include "core/program/kernel_rules.h"
#include "core/program/optimizer.h"
#include "core/program/pins.h"
#include "core/program/precision.h"
#include "core/program/reduce_phase.h"
#include "core/program/scope.h"
#include "core/program/signature.h"

namespace detcheck {
namespace {

using Kind = Binding::Kind;

// Frees each value after its last use in the step, unless it lasts from step to step.
void mark_last_reads(Program& program) {
  std::vector<bool> needed(program.constants.size());
  for (size_t slot = 0; slot < needed.size(); ++slot) needed[slot] = program.constants[slot].has_storage();
  for (const Instruction& instruction : program.init) {
    if (instruction.output != kNoSlot) needed[instruction.output] = true;
  }
  for (auto instruction = program.step.rbegin(); instruction != program.step.rend(); ++instruction) {
    std::vector<Slot> used = {instruction->output, instruction->gate};
    for (size_t i = 0; i < instruction->inputs.size(); ++i) {
      if (instruction->reads(i)) used.push_back(instruction->inputs[i]);
    }
    for (const Slot slot : used) {
      if (slot == kNoSlot || needed[slot]) continue;
      needed[slot] = true;
      instruction->last_reads.push_back(slot);
    }
  }
}

class Lowering {
 public:
  explicit Lowering(const Model& model)
      : model_(model), builder_(model), scope_(model), rules_(model), variables_(builder_, scope_) {}

  Program run() {
    survey_nodes();
    try {
      declare_tensors();
      lower_nodes(model_.forward, Phase::Forward);
      if (model_.loss.empty()) {
        probe_results();
      } else {
        lower_training();
      }
    } catch (const Misfit& misfit) {
      const Context& context = builder_.context();
      throw Error(fmt::format("{}: {}", place_of(model_, context.site, context.line), misfit.what()));
    }
    variables_.check_checkpoint_used();
    variables_.probe_all(Phase::Init);
    variables_.probe_all(Phase::Update);
    rules_.check_all_matched();
    mark_last_reads(builder_.program());
    return std::move(builder_.program());
  }

 private:
  void survey_nodes() {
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

  void enter(const Node& node, Phase phase) {
    const OpDef* op = find_op(node.op);
    const Site site{.node = node.name,
                    .op = node.op,
                    .phase = phase,
                    .source = node.source,
                    .unit = node.name,
                    .pin = kernel_pin(node.name),
                    .note = std::string(op != nullptr ? op->framework_note : ""),
                    .allow_nonfinite = node.allow_nonfinite};
    const std::string lowered = phase == Phase::Backward ? node.name + ":backward" : node.name;
    builder_.enter({site, node.line, rules_.choose(lowered, node.name, node.kernel), node.on_host});
  }

  void declare_tensors() {
    const Value step = builder_.new_slot(DType::Int64);
    builder_.program().step_number = step.slot;
    scope_.bind("step", {step});
    scope_.bind("worker", {scalar_like(step, 0)});
    for (const TensorSpec& tensor : model_.parameters) variables_.declare_given(tensor, Kind::Parameter);
    for (const TensorSpec& tensor : model_.state) variables_.declare_given(tensor, Kind::State);
    if (const std::optional<OptimizerSpec>& optimizer = model_.optimizer) {
      variables_.declare_scalar("optimizer.step", DType::Int64, 0, optimizer->line);
      for (const TensorSpec& parameter : model_.parameters) {
        for (const std::string& slot : slot_names(*optimizer)) {
          variables_.declare_slot(slot, parameter.name, optimizer->initial_accumulator_value,
                                  optimizer->line);
        }
      }
    }
    reduce_.emplace(builder_, scope_, variables_, rules_);
    for (const TensorSpec& tensor : model_.inputs) {
      variables_.declare_given(tensor, Kind::Fixed);
      builder_.program().names[tensor.name] = scope_.find(tensor.name).value.slot;
    }
  }

  Value gate_named(const std::string& name) {
    if (name.empty()) return {};
    const Value gate = scope_.find(name).value;
    if (gate.dtype != DType::Bool) {
      throw Misfit(fmt::format("`when` must name a bool, but `{}` is {}", name, name_of(gate.dtype)));
    }
    return gate;
  }

  // Assigns are made only if `gate` holds too.
  void lower_nodes(const std::vector<Node>& nodes, Phase phase, Value gate = {}) {
    for (const Node& node : nodes) {
      enter(node, phase);
      const OpDef& op = op_of(node);
      Attributes attributes = attributes_of(node, op);
      const std::vector<Value> inputs = inputs_of(node, op, builder_, [&](const std::string& name) {
        const Value value = scope_.find(name).value;
        // The backward pass needs the value as it was when this node read it.
        return phase == Phase::Forward && assigned_in_forward_.contains(name) ? emit("Identity", {value})
                                                                              : value;
      });
      if (node.outputs.size() > op.outputs) {
        throw Misfit(
            fmt::format("it lists {} outputs, but {} has {}", node.outputs.size(), op.name, op.outputs));
      }
      if (op.name == "Dropout" && !model_.loss.empty() && (inputs.size() < 3 || !inputs[2])) {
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
        builder_.program().names[node.outputs[i]] = results[i].slot;
      }
    }
  }

  // Returns the target's value afterwards.
  Value assign(const Node& node, Value value, Value gate) {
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

  void probe_results() {
    for (const Node& node : model_.forward) {
      enter(node, Phase::Forward);
      for (const std::string& name : node.outputs) {
        if (node.op == "Assign" || name.empty() || read_names_.contains(name)) continue;
        builder_.probe(scope_.find(name).value, name, Part::Result);
      }
    }
  }

  void lower_training() {
    const std::vector<std::string> trained = lower_backward();
    reduce_->unscale(trained);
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
    const Value gate = reduce_->finish(trained);
    if (model_.optimizer) lower_optimizer(*model_.optimizer, trained, gate);
    // Without an optimizer, these nodes are the update.
    lower_nodes(model_.update, Phase::Update, model_.optimizer ? Value{} : gate);
    reduce_->adjust_scale();
  }

  // Returns the parameters that have a gradient. As in PyTorch, the optimizer leaves the others alone.
  std::vector<std::string> lower_backward() {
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
    const std::vector<Value> gradients =
        differentiate(builder_, loss, reduce_->seed_for(loss), leaves, [&](const Instruction& forward) {
          enter(*nodes_.at(forward.site->node), Phase::Backward);
          return builder_.context();
        });
    // A rule may name the gradient of a node that turns out to have none.
    for (const Node& node : model_.forward) rules_.choose(node.name + ":backward", node.name, node.kernel);

    std::vector<std::string> trained;
    for (size_t i = 0; i < leaves.size(); ++i) {
      const TensorSpec& parameter = model_.parameters[i];
      const std::string name = "grad:" + parameter.name;
      builder_.enter(name, "Gradient", Phase::Backward, parameter.line);
      // Its own slot, because two parameters may share a gradient and Assign writes only one.
      scope_.bind(name, {gradients[i] ? emit("Identity", {gradients[i]}) : emit("ZerosLike", {leaves[i]}),
                         Kind::Gradient});
      if (gradients[i] || (assigned_later_.contains(name) && is_float(leaves[i].dtype)))
        trained.push_back(parameter.name);
    }
    return trained;
  }

  void lower_optimizer(const OptimizerSpec& optimizer, const std::vector<std::string>& trained,
                       Value allowed) {
    Value gate;
    const auto enter_update = [&](const std::string& name) {
      builder_.enter(name, kOptimizerNames[static_cast<size_t>(optimizer.type)], Phase::Update,
                     optimizer.line);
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
    for (const std::string& parameter : trained) {
      enter_update("optimizer:" + parameter);
      std::map<std::string, Value> slots;
      for (const std::string& slot : slot_names(optimizer))
        slots[slot] = scope_.find(slot_name(slot, parameter)).value;
      update_parameter(builder_, optimizer, factors, scope_.find(parameter).value,
                       scope_.find("grad:" + parameter).value, slots);
    }
  }

  const Model& model_;
  Builder builder_;
  Scope scope_;
  KernelRules rules_;
  Variables variables_;
  std::optional<ReducePhase> reduce_;
  std::map<std::string, const Node*> nodes_;
  std::set<std::string> read_names_;
  std::set<std::string> assigned_in_forward_;
  std::set<std::string> assigned_later_;
};

}  // namespace

Program lower(const Model& model) { return Lowering(model).run(); }

std::string place_of(const Model& model, const Site& site, int line) {
  const std::string where = location(model.path, line);
  if (site.op == "loss") return fmt::format("{}: `loss`", where);
  return fmt::format("{}: {}node `{}` ({})", where, site.phase == Phase::Backward ? "the gradient of " : "",
                     site.node, site.op);
}

}  // namespace detcheck
