// The names, defaults and ranges are those of torch.optim, and for LAMB those of its paper.

#include <algorithm>
#include <cmath>

#include "core/model/readers.h"

namespace detcheck {
namespace {

using Type = OptimizerSpec::Type;

Field::Names keys_of(Type type) {
  Field::Names keys = {"type", "lr", "weight_decay", "maximize", "when"};
  const std::array<Field::Names, kOptimizerNames.size()> own = {
      {{"momentum", "dampening", "nesterov"},
       {"betas", "eps", "amsgrad"},
       {"betas", "eps", "amsgrad"},
       {"alpha", "eps", "momentum", "centered"},
       {"lr_decay", "eps", "initial_accumulator_value"},
       Field::Names{"betas", "eps"}}};
  std::ranges::copy(own[static_cast<size_t>(type)], std::back_inserter(keys));
  return keys;
}

OptimizerSpec defaults_of(Type type) {
  OptimizerSpec spec{.type = type};
  if (type == Type::AdamW || type == Type::Lamb) spec.weight_decay = 0.01;
  if (type == Type::RmsProp || type == Type::Adagrad) spec.lr = 0.01;
  if (type == Type::Adagrad) spec.eps = 1e-10;
  if (type == Type::Lamb) spec.eps = 1e-6;
  return spec;
}

double non_negative(const Field& field) {
  const double value = field.real();
  if (value < 0 || std::isnan(value)) field.fail_expecting("0 or more");
  return value;
}

double read_beta(const Field& field) {
  const double value = non_negative(field);
  if (value >= 1) field.fail_expecting("below 1");
  return value;
}

void read_momentum(const Field& field, OptimizerSpec& spec) {
  if (const auto momentum = field.find("momentum")) spec.momentum = non_negative(*momentum);
  if (const auto dampening = field.find("dampening")) spec.dampening = dampening->real();
  if (const auto nesterov = field.find("nesterov")) {
    spec.nesterov = nesterov->boolean();
    if (spec.nesterov && (spec.momentum == 0 || spec.dampening != 0)) {
      nesterov->fail("`nesterov` needs a `momentum` above 0 and no `dampening`");
    }
  }
}

void read_averages(const Field& field, OptimizerSpec& spec) {
  if (const auto betas = field.find("betas")) {
    const auto [first, second] = betas->pair("two numbers, such as [0.9, 0.999]");
    spec.beta1 = read_beta(first);
    spec.beta2 = read_beta(second);
  }
  if (const auto eps = field.find("eps")) spec.eps = non_negative(*eps);
  if (const auto amsgrad = field.find("amsgrad")) spec.amsgrad = amsgrad->boolean();
  if (const auto alpha = field.find("alpha")) spec.alpha = non_negative(*alpha);
  if (const auto centered = field.find("centered")) spec.centered = centered->boolean();
  if (const auto decay = field.find("lr_decay")) spec.lr_decay = non_negative(*decay);
  if (const auto initial = field.find("initial_accumulator_value")) {
    spec.initial_accumulator_value = non_negative(*initial);
  }
}

}  // namespace

OptimizerSpec read_optimizer(const Field& declaration) {
  if (!declaration.is<JsonTree::Object>())
    declaration.fail_expecting(R"(an object such as {"type": "Adam"})");
  const Field field = declaration.about("optimizer");
  OptimizerSpec spec = defaults_of(static_cast<Type>(
      field.required("type").choice("type", {kOptimizerNames.begin(), kOptimizerNames.end()})));
  spec.line = field.line();
  field.allow_keys(keys_of(spec.type));

  if (const auto lr = field.find("lr")) {
    if (lr->is<std::string>() && !lr->as_number()) {
      spec.lr_name = lr->name();
    } else {
      spec.lr = non_negative(*lr);
    }
  }
  if (const auto decay = field.find("weight_decay")) spec.weight_decay = non_negative(*decay);
  if (const auto maximize = field.find("maximize")) spec.maximize = maximize->boolean();
  if (const auto when = field.find_set("when")) spec.when = when->name();
  read_momentum(field, spec);
  read_averages(field, spec);
  return spec;
}

}  // namespace detcheck
