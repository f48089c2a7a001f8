#include "core/program/optimizer.h"

namespace detcheck {
namespace {

using Type = OptimizerSpec::Type;
using Slots = std::map<std::string, Value>;

Value sgd(Builder& builder, const OptimizerSpec& optimizer, const StepFactors& factors, Value parameter,
          Value gradient, const Slots& slots) {
  if (optimizer.momentum != 0) {
    const Value buffer = slots.at("momentum");
    const Value kept = buffer * optimizer.momentum;
    if (optimizer.dampening == 0) {
      builder.store(buffer, kept + gradient);
    } else {  // The first gradient is not dampened.
      builder.store(buffer, where(factors.first_step, gradient, kept + gradient * (1 - optimizer.dampening)));
    }
    gradient = optimizer.nesterov ? gradient + buffer * optimizer.momentum : buffer;
  }
  return parameter - gradient * cast(factors.rate, parameter.dtype);
}

Value adam(Builder& builder, const OptimizerSpec& optimizer, const StepFactors& factors, Value parameter,
           Value gradient, const Slots& slots) {
  const DType type = parameter.dtype;
  if (optimizer.type == Type::AdamW && optimizer.weight_decay != 0) {
    parameter = parameter * cast(1 - factors.rate * optimizer.weight_decay, type);
  }
  const Value mean = slots.at("m");
  builder.store(mean, mean + (gradient - mean) * (1 - optimizer.beta1));
  Value square = slots.at("v");
  const Value kept = square * optimizer.beta2;
  builder.store(square, kept + gradient * (1 - optimizer.beta2) * gradient);
  if (optimizer.amsgrad) {
    builder.store(slots.at("v_max"), emit("Max", {slots.at("v_max"), square}));
    square = slots.at("v_max");
  }
  const Value root = emit("Sqrt", {square});
  const Value direction = mean / (root / cast(factors.root_correction, type) + optimizer.eps);
  return parameter - direction * cast(factors.step_size, type);
}

}  // namespace

std::vector<std::string> slot_names(const OptimizerSpec& optimizer) {
  if (optimizer.type != Type::Sgd) {
    if (optimizer.amsgrad) return {"m", "v", "v_max"};
    return {"m", "v"};
  }
  if (optimizer.momentum != 0) return {"momentum"};
  return {};
}

StepFactors begin_update(Builder& builder, const OptimizerSpec& optimizer, Value rate, Value count) {
  StepFactors factors{.rate = rate};
  builder.store(count, count + 1);
  if (optimizer.type == Type::Sgd) {
    if (optimizer.dampening != 0) factors.first_step = emit("Equal", {count, scalar_like(count, 1)});
    return factors;
  }
  const Value power = cast(count, DType::Float64);
  factors.step_size = rate / (1 - emit("Pow", {scalar_like(power, optimizer.beta1), power}));
  factors.root_correction = emit("Sqrt", {1 - emit("Pow", {scalar_like(power, optimizer.beta2), power})});
  return factors;
}

void update_parameter(Builder& builder, const OptimizerSpec& optimizer, const StepFactors& factors,
                      Value parameter, Value gradient, const Slots& slots) {
  if (optimizer.maximize) gradient = -gradient;
  if (optimizer.type != Type::AdamW && optimizer.weight_decay != 0) {
    gradient = gradient + parameter * optimizer.weight_decay;
  }
  const auto rule = optimizer.type == Type::Sgd ? sgd : adam;
  builder.store(parameter, rule(builder, optimizer, factors, parameter, gradient, slots), true);
}

}  // namespace detcheck
