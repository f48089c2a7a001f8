// The names, defaults and ranges are those of torch.optim.

#include <cmath>

#include "core/model/readers.h"

namespace detcheck {
namespace {

using Type = OptimizerSpec::Type;

Type read_type(const Field& field) {
  // Those of OptimizerSpec::Type come first, in its order.
  const size_t position = field.choice("type", {"SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LAMB"});
  field.require_default(position <= static_cast<size_t>(Type::AdamW));
  return static_cast<Type>(position);
}

Field::Names keys_of(Type type) {
  Field::Names keys = {"type", "lr", "weight_decay", "maximize", "when"};
  if (type == Type::Sgd) {
    keys.insert(keys.end(), {"momentum", "dampening", "nesterov"});
  } else {
    keys.insert(keys.end(), {"betas", "eps", "amsgrad"});
  }
  return keys;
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

void read_sgd(const Field& field, OptimizerSpec& spec) {
  if (const auto momentum = field.find("momentum")) spec.momentum = non_negative(*momentum);
  if (const auto dampening = field.find("dampening")) spec.dampening = dampening->real();
  if (const auto nesterov = field.find("nesterov")) {
    spec.nesterov = nesterov->boolean();
    if (spec.nesterov && (spec.momentum == 0 || spec.dampening != 0)) {
      nesterov->fail("`nesterov` needs a `momentum` above 0 and no `dampening`");
    }
  }
}

void read_adam(const Field& field, OptimizerSpec& spec) {
  if (const auto betas = field.find("betas")) {
    const auto [first, second] = betas->pair("two numbers, such as [0.9, 0.999]");
    spec.beta1 = read_beta(first);
    spec.beta2 = read_beta(second);
  }
  if (const auto eps = field.find("eps")) spec.eps = non_negative(*eps);
  if (const auto amsgrad = field.find("amsgrad")) spec.amsgrad = amsgrad->boolean();
}

}  // namespace

OptimizerSpec read_optimizer(const Field& declaration) {
  if (!declaration.is<JsonTree::Object>())
    declaration.fail_expecting(R"(an object such as {"type": "Adam"})");
  const Field field = declaration.about("optimizer");
  OptimizerSpec spec{.type = read_type(field.required("type")), .line = field.line()};
  field.allow_keys(keys_of(spec.type));

  if (const auto lr = field.find("lr")) {
    if (lr->is<std::string>() && !lr->as_number()) {
      spec.lr_name = lr->name();
    } else {
      spec.lr = non_negative(*lr);
    }
  }
  if (spec.type == Type::AdamW) spec.weight_decay = 0.01;
  if (const auto decay = field.find("weight_decay")) spec.weight_decay = non_negative(*decay);
  if (const auto maximize = field.find("maximize")) spec.maximize = maximize->boolean();
  if (const auto when = field.find_set("when")) spec.when = when->name();
  (spec.type == Type::Sgd ? read_sgd : read_adam)(field, spec);
  return spec;
}

}  // namespace detcheck
