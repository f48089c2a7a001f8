#include "core/program/reduce_phase.h"

#include <algorithm>

#include "core/model/pins.h"

namespace detcheck {
namespace {

Value joined(const std::vector<Value>& parts) { return emit("Concat", parts, {{"axis", int64_t{0}}}); }

Value sum_of_rows(Builder& builder, const std::vector<Contribution>& workers) {
  std::vector<Value> rows;
  std::vector<Value> indices;
  for (const Contribution& worker : workers) {
    builder.use_worker(static_cast<int>(rows.size()));
    std::vector<Value> lists;
    lists.reserve(worker.indices.size());
    for (const Value& list : worker.indices) {
      lists.push_back(emit("Reshape", {cast(list, DType::Int64), integers(list, {-1})}));
    }
    indices.push_back(emit("TouchedRows", {joined(lists), worker.parameter}));
    const Value sent = emit("Gather", {worker.gradient, indices.back()});
    rows.push_back(emit("ReceivedRows", {sent, indices.back(), worker.parameter}));
  }
  builder.use_worker(0);
  const Value all_rows = joined(rows);
  return emit("GatherGrad", {all_rows, joined(indices), workers[0].parameter}, {{"axis", int64_t{0}}});
}

Value sum_of_tensors(const std::vector<Contribution>& workers) {
  std::vector<Value> gradients(workers.size());
  std::ranges::transform(workers, gradients.begin(), &Contribution::gradient);
  return emit("SumOfWorkers", gradients);
}

constexpr const char* kAccumulator = "accumulated";

Attributes to_scalar() { return {{"keepdims", int64_t{0}}}; }

}  // namespace

std::vector<Value> indices_behind(Builder& builder, Value gradient) {
  const std::vector<Instruction>& step = builder.program().step;
  std::vector<Value> indices;
  for (std::vector<Slot> terms = {gradient.slot}; !terms.empty();) {
    const auto source = std::find_if(step.rbegin(), step.rend(),
                                     [&](const Instruction& one) { return one.output == terms.back(); });
    terms.pop_back();
    const std::string_view op = source != step.rend() && source->op != nullptr ? source->op->name : "";
    if (op == "GatherGrad" && AttributeReader(source->attributes).integer("axis") == 0) {
      indices.push_back(builder.value_of(source->inputs[1]));
    } else if (op == "Add") {
      terms.insert(terms.end(), source->inputs.begin(), source->inputs.end());
    } else {
      return {};
    }
  }
  return indices;
}

void average_gradients(Builder& builder, KernelRules& rules, const std::string& parameter,
                       const std::vector<Contribution>& workers) {
  const std::string name = "reduce:" + parameter;
  builder.use_worker(0);
  builder.enter(name, "AllReduce", Phase::Reduce, builder.model().workers.line);
  builder.context().kernel = rules.choose(name, name, std::nullopt);
  // The order of arrival is one cause, however many parameters there are.
  builder.context().site.pin = kernel_pin(std::string(kEveryReduction));

  const Value sum = workers[0].indices.empty() ? sum_of_tensors(workers) : sum_of_rows(builder, workers);
  const Value mean = sum / scalar_like(sum, static_cast<double>(workers.size()));
  for (size_t worker = 0; worker < workers.size(); ++worker) {
    builder.use_worker(static_cast<int>(worker));
    builder.store(workers[worker].gradient, mean);
  }
}

void ReducePhase::declare(Variables& variables) {
  const LossScale& scale = model_->loss_scale;
  const DType scale_type = model_->precision == Precision::Float64 ? DType::Float64 : DType::Float32;
  if (scale.dynamic) {
    scale_ = variables.declare_scalar(std::string(kLossScaleName), scale_type, scale.initial, scale.line);
    good_steps_ = variables.declare_scalar("optimizer.good_steps", DType::Int64, 0, scale.line);
  } else {
    scale_ = builder_->scalar(scale_type, scale.initial);
    scope_->bind(std::string(kLossScaleName), {scale_});
  }
  if (model_->accumulate == 1) return;
  if (scale.dynamic)
    overflowed_ =
        variables.declare_scalar("optimizer.overflowed", DType::Bool, 0, scale.line, Variables::Sharing::Own);
  for (const TensorSpec& parameter : model_->parameters) {
    variables.declare_slot(kAccumulator, parameter.name, 0, model_->accumulate_line, Variables::Sharing::Own);
  }
}

Value ReducePhase::seed_for(Value loss) {
  // Another worker may change the scale before this one has divided by it.
  used_scale_ = model_->workers.is_async ? emit("Identity", {scale_}) : scale_;
  return model_->loss_scale.is_used() ? cast(used_scale_, loss.dtype) : scalar_like(loss, 1);
}

// "" stands for the work that all parameters share.
void ReducePhase::enter(const std::string& parameter, std::string_view op, int line, Value gate) {
  const std::string name = parameter.empty() ? "optimizer" : "reduce:" + parameter;
  builder_->enter(name, op, Phase::Reduce, line);
  builder_->context().kernel = rules_->choose(name, name, std::nullopt);
  builder_->context().gate = gate.slot;
}

void ReducePhase::unscale(const std::vector<std::string>& parameters) {
  if (!model_->loss_scale.is_used()) return;
  enter("", "Unscale", model_->loss_scale.line);
  const Value inverse = emit("Reciprocal", {used_scale_});
  for (const std::string& parameter : parameters) {
    enter(parameter, "Unscale", model_->loss_scale.line);
    const Value gradient = gradient_of(parameter);
    // The inverse may be too small for 16 bits.
    const Value wide = is_half(gradient.dtype) ? cast(gradient, DType::Float32) : gradient;
    builder_->store(gradient, cast(wide * cast(inverse, wide.dtype), gradient.dtype));
  }
}

Value ReducePhase::finish(const std::vector<std::string>& parameters) {
  if (model_->accumulate > 1) accumulate(parameters);
  if (model_->loss_scale.dynamic) {
    finite_ = all_finite(parameters);
    if (overflowed_) {
      finite_ = both(finite_, emit("Not", {overflowed_}));
      builder_->context().gate = is_last_.slot;
      builder_->store(overflowed_, scalar_like(overflowed_, 0));
      builder_->context().gate = kNoSlot;
    }
  }
  const Value gate = both(is_last_, finite_);
  if (model_->clip_norm) clip(parameters, gate);
  return gate;
}

Value ReducePhase::all_finite(const std::vector<std::string>& parameters) {
  Value finite = builder_->scalar(DType::Bool, 1);
  for (const std::string& parameter : parameters) {
    enter(parameter, "OverflowCheck", model_->loss_scale.line);
    const Value nan = emit("IsNaN", {gradient_of(parameter)});
    const Value bad = emit("Or", {nan, emit("IsInf", {gradient_of(parameter)})});
    finite = both(finite, emit("Not", {emit("ReduceMax", {bad}, to_scalar())}));
  }
  enter("", "OverflowCheck", model_->loss_scale.line);
  return finite;
}

// Under a dynamic scale an overflow is kept as a flag, so that the accumulators never hold an Inf that is
// going to be dropped.
void ReducePhase::accumulate(const std::vector<std::string>& parameters) {
  const auto count = static_cast<double>(model_->accumulate);
  Value finite;
  if (overflowed_) {
    finite = all_finite(parameters);
    builder_->store(overflowed_, emit("Or", {overflowed_, emit("Not", {finite})}));
  }
  enter("", "Accumulate", model_->accumulate_line);
  const Value next = scope_->find("step").value + 1;
  is_last_ = emit("Equal", {next / scalar_like(next, count) * count, next});
  for (const std::string& parameter : parameters) {
    const Value total = scope_->find(slot_name(kAccumulator, parameter)).value;
    const Value gradient = gradient_of(parameter);
    enter(parameter, "Accumulate", model_->accumulate_line, finite);
    builder_->store(total, total + gradient / scalar_like(gradient, count));
    enter(parameter, "Accumulate", model_->accumulate_line, is_last_);
    builder_->store(gradient, total);
    builder_->store(total, emit("ZerosLike", {total}));
  }
}

void ReducePhase::clip(const std::vector<std::string>& parameters, Value gate) {
  Value squares = builder_->scalar(DType::Float64, 0);
  for (const std::string& parameter : parameters) {
    enter(parameter, "ClipNorm", model_->clip_norm_line, gate);
    const Value norm = cast(norm_of(gradient_of(parameter)), DType::Float64);
    squares = squares + norm * norm;
  }
  enter("", "ClipNorm", model_->clip_norm_line, gate);
  const Value shrink = scalar_like(squares, *model_->clip_norm) / (emit("Sqrt", {squares}) + 1e-6);
  const Value factor = emit("Min", {shrink, scalar_like(shrink, 1)});
  for (const std::string& parameter : parameters) {
    enter(parameter, "ClipNorm", model_->clip_norm_line, gate);
    const Value gradient = gradient_of(parameter);
    builder_->store(gradient, gradient * cast(factor, gradient.dtype));
  }
}

void ReducePhase::adjust_scale() {
  if (!model_->loss_scale.dynamic) return;
  builder_->enter(std::string(kLossScaleName), "LossScale", Phase::Update, model_->loss_scale.line);
  builder_->context().gate = is_last_.slot;
  const Value good = only_where(finite_, good_steps_ + 1);
  const Value is_due = emit(
      "GreaterOrEqual", {good, scalar_like(good, static_cast<double>(model_->loss_scale.growth_interval))});
  const Value has_room = emit("Less", {scale_, scalar_like(scale_, 0x1p127)});
  const Value growth = where(both(is_due, has_room), scalar_like(scale_, 2), scalar_like(scale_, 1));
  builder_->store(scale_, scale_ * where(finite_, growth, scalar_like(scale_, 0.5)));
  builder_->store(good_steps_, only_where(emit("Not", {is_due}), good));
}

}  // namespace detcheck
