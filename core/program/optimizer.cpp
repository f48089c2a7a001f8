#include "core/program/optimizer.h"

namespace detcheck {
namespace {

using Type = OptimizerSpec::Type;

// One parameter's update. Each rule returns the parameter's next value.
struct Update {
  Builder& builder;
  const OptimizerSpec& optimizer;
  const StepFactors& factors;
  const std::map<std::string, Value>& slots;
  Value parameter;
  Value gradient;

  Value factor(Value shared) const { return cast(shared, parameter.dtype); }

  Value average(const std::string& slot, double decay) const {
    const Value mean = slots.at(slot);
    builder.store(mean, mean + (gradient - mean) * (1 - decay));
    return mean;
  }

  Value average_square(double decay) const {
    const Value square = slots.at("v");
    const Value kept = square * decay;
    builder.store(square, kept + gradient * (1 - decay) * gradient);
    return square;
  }

  Value sgd() const {
    Value direction = gradient;
    if (optimizer.momentum != 0) {
      const Value buffer = slots.at("momentum");
      const Value kept = buffer * optimizer.momentum;
      if (optimizer.dampening == 0) {
        builder.store(buffer, kept + gradient);
      } else {  // The first gradient is not dampened.
        builder.store(buffer,
                      where(factors.first_step, gradient, kept + gradient * (1 - optimizer.dampening)));
      }
      direction = optimizer.nesterov ? gradient + buffer * optimizer.momentum : buffer;
    }
    return parameter - direction * factor(factors.rate);
  }

  // Without the first bias correction.
  Value adam_direction() const {
    const Value mean = average("m", optimizer.beta1);
    Value square = average_square(optimizer.beta2);
    if (optimizer.amsgrad) {
      builder.store(slots.at("v_max"), emit("Max", {slots.at("v_max"), square}));
      square = slots.at("v_max");
    }
    const Value root = emit("Sqrt", {square});
    return mean / (root / factor(factors.root_correction) + optimizer.eps);
  }

  Value adam() const {
    const bool decays = optimizer.type == Type::AdamW && optimizer.weight_decay != 0;
    const Value kept = decays ? parameter * factor(1 - factors.rate * optimizer.weight_decay) : parameter;
    const Value direction = adam_direction();
    return kept - direction * factor(factors.step_size);
  }

  Value rmsprop() const {
    Value square = average_square(optimizer.alpha);
    if (optimizer.centered) {
      const Value mean = average("m", optimizer.alpha);
      square = square - mean * mean;
    }
    Value direction = gradient / (emit("Sqrt", {square}) + optimizer.eps);
    if (optimizer.momentum != 0) {
      const Value buffer = slots.at("momentum");
      builder.store(buffer, buffer * optimizer.momentum + direction);
      direction = buffer;
    }
    return parameter - direction * factor(factors.rate);
  }

  Value adagrad() const {
    const Value sum = slots.at("sum");
    builder.store(sum, sum + gradient * gradient);
    const Value direction = gradient / (emit("Sqrt", {sum}) + optimizer.eps);
    return parameter - direction * factor(factors.step_size);
  }

  // Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning" (2020), with the identity as its
  // scaling function. Where either norm is 0, the ratio is 1.
  Value lamb() const {
    Value direction = adam_direction();
    direction = direction / factor(factors.mean_correction);
    if (optimizer.weight_decay != 0) direction = direction + parameter * optimizer.weight_decay;
    const Value size = norm_of(parameter);
    const Value length = norm_of(direction);
    const Value one = scalar_like(size, 1);
    const Value is_zero = emit("Equal", {emit("Min", {size, length}), scalar_like(size, 0)});
    const Value above = where(is_zero, one, size);
    const Value ratio = above / where(is_zero, one, length);
    return parameter - direction * factor(ratio * cast(factors.rate, ratio.dtype));
  }
};

}  // namespace

std::vector<std::string> slot_names(const OptimizerSpec& optimizer) {
  if (optimizer.type == Type::Adagrad) return {"sum"};
  const bool has_moments = optimizer.type != Type::Sgd && optimizer.type != Type::RmsProp;
  std::vector<std::string> names;
  if (has_moments || optimizer.centered) names.emplace_back("m");
  if (optimizer.type != Type::Sgd) names.emplace_back("v");
  if (optimizer.amsgrad) names.emplace_back("v_max");
  if (optimizer.momentum != 0) names.emplace_back("momentum");
  return names;
}

StepFactors begin_update(Builder& builder, const OptimizerSpec& optimizer, Value rate, Value count) {
  StepFactors factors{.rate = rate};
  builder.store(count, count + 1);
  if (optimizer.dampening != 0) factors.first_step = emit("Equal", {count, scalar_like(count, 1)});
  if (optimizer.type == Type::Sgd || optimizer.type == Type::RmsProp) return factors;
  const Value power = cast(count, DType::Float64);
  if (optimizer.type == Type::Adagrad) {
    factors.step_size = rate / ((power - 1) * optimizer.lr_decay + 1);
    return factors;
  }
  factors.mean_correction = 1 - emit("Pow", {scalar_like(power, optimizer.beta1), power});
  factors.root_correction = emit("Sqrt", {1 - emit("Pow", {scalar_like(power, optimizer.beta2), power})});
  if (optimizer.type != Type::Lamb) factors.step_size = rate / factors.mean_correction;
  return factors;
}

void update_parameter(Builder& builder, const OptimizerSpec& optimizer, const StepFactors& factors,
                      Value parameter, Value gradient, const std::map<std::string, Value>& slots) {
  if (optimizer.maximize) gradient = -gradient;
  const bool decays_apart = optimizer.type == Type::AdamW || optimizer.type == Type::Lamb;
  if (!decays_apart && optimizer.weight_decay != 0) gradient = gradient + parameter * optimizer.weight_decay;
  // In the order of OptimizerSpec::Type.
  constexpr std::array kRules = {&Update::sgd,     &Update::adam,    &Update::adam,
                                 &Update::rmsprop, &Update::adagrad, &Update::lamb};
  const Update update{builder, optimizer, factors, slots, parameter, gradient};
  builder.store(parameter, (update.*kRules[static_cast<size_t>(optimizer.type)])(), true);
}

}  // namespace detcheck
