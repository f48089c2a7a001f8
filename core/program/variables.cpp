#include "core/program/variables.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/model/pins.h"
#include "core/model/tensor_source.h"
#include "core/ops/op.h"
#include "core/program/node_rules.h"

namespace detcheck {
namespace {

using Kind = Binding::Kind;

constexpr std::array<std::string_view, 6> kSourceNames = {"Values",  "Fill",     "Normal",
                                                          "Uniform", "Integers", "File"};

// State holds the model's constants, such as masks, wherever they are kept.
Origin origin_of(const TensorSpec& tensor, Kind kind) {
  return tensor.source == TensorSpec::Source::File && kind != Kind::State ? Origin::Data : Origin::Constant;
}

}  // namespace

const Binding& Scope::find(const std::string& name) const {
  if (const auto found = bindings_.find(name); found != bindings_.end()) return found->second;
  for (const auto* nodes : {&model_->forward, &model_->gradients, &model_->update}) {
    for (const Node& node : *nodes) {
      if (std::ranges::count(node.outputs, name) == 0) continue;
      throw Misfit(fmt::format("`{}` is not computed until {}; nodes run in their order", name,
                               location(model_->path, node.line)));
    }
  }
  for (const TensorSpec& parameter : model_->parameters) {
    if (name == "grad:" + parameter.name) {
      throw Misfit(fmt::format("`{}` can be read only in `gradients` and `update`", name));
    }
  }
  std::vector<std::string> names;
  names.reserve(bindings_.size());
  for (const auto& [known, binding] : bindings_) names.push_back(known);
  throw Misfit(fmt::format("unknown name `{}`{}", name, suggest_nearest(name, names)));
}

std::string slot_name(const std::string& slot, const std::string& parameter) {
  return fmt::format("optimizer.{}:{}", slot, parameter);
}

void Variables::declare_given(const TensorSpec& tensor, Kind kind) {
  if (kind == Kind::Fixed) return scope_->bind(tensor.name, {given(tensor, kind)});
  declare(tensor.name, kind, tensor.per_worker ? Sharing::Own : Sharing::Shared,
          [&] { return given(tensor, kind); });
}

Value Variables::given(const TensorSpec& tensor, Kind kind) {
  const bool lasts = kind != Kind::Fixed;
  TensorSource source(*model_, tensor, 0);
  const DType dtype = held_type(model_->precision, source.dtype());
  if (lasts) {
    if (saved_->exists()) shapes_[tensor.name] = source.whole_shape();
    enter_constant(tensor.name, "File", tensor.line);
    builder_->context().site.origin = origin_of(tensor, kind);
    if (const Value value = restored(tensor.name, dtype, shapes_[tensor.name])) return value;
  }
  builder_->enter(tensor.name, kSourceNames[static_cast<size_t>(tensor.source)],
                  lasts ? Phase::Init : Phase::Input, tensor.line);
  Site& site = builder_->context().site;
  site.origin = tensor.is_drawn() ? Origin::Draw : origin_of(tensor, kind);
  site.pin = tensor.is_drawn() ? seed_pin(tensor.name) : Pin();
  const Value value = builder_->load(tensor, source.dtype());
  site.origin = Origin::Computed;
  return cast(value, dtype);
}

Value Variables::declare_slot(const std::string& slot, const std::string& parameter, double initial, int line,
                              Sharing sharing) {
  const std::string name = slot_name(slot, parameter);
  const Value like = scope_->find(parameter).value;
  return declare(name, Kind::State, sharing, [&] {
    enter_constant(name, "Fill", line);
    const Value value = restored(name, like.dtype, first_->shapes_.at(parameter));
    return value ? value : emit("BroadcastLike", {scalar_like(like, initial), like});
  });
}

Value Variables::declare_scalar(const std::string& name, DType dtype, double initial, int line,
                                Sharing sharing) {
  return declare(name, Kind::State, sharing, [&] {
    enter_constant(name, "Fill", line);
    const Value value = restored(name, dtype, {});
    return value ? value : emit("Identity", {builder_->scalar(dtype, initial)});
  });
}

void Variables::enter_constant(const std::string& name, std::string_view op, int line) {
  builder_->enter(name, op, Phase::Init, line);
  builder_->context().site.origin = Origin::Constant;
}

Value Variables::declare(const std::string& name, Kind kind, Sharing sharing,
                         const std::function<Value()>& make) {
  const bool is_shared = model_->workers.is_async && sharing == Sharing::Shared;
  const bool exists = is_shared && builder_->worker() > 0;
  const Value value = exists ? first_->scope_->find(name).value : make();
  if (!exists) builder_->program().variables.push_back({name, value.slot, builder_->worker(), is_shared});
  scope_->bind(name, {value, kind});
  names_.push_back(name);
  return value;
}

Value Variables::restored(const std::string& name, DType dtype, const Shape& shape) {
  const std::optional<Tensor> tensor = saved_->take(name, builder_->worker(), dtype, shape);
  if (!tensor) return {};
  return builder_->load(
      builder_->program().restored.emplace_back(TensorSpec{.name = name, .dtype = dtype, .values = *tensor}),
      dtype);
}

void Variables::probe_all(Phase phase) {
  for (const std::string& name : names_) {
    const Binding& binding = scope_->find(name);
    builder_->enter(name, "Probe", phase, 0);
    builder_->probe(binding.value, name, binding.kind == Kind::Parameter ? Part::Parameter : Part::State);
  }
}

}  // namespace detcheck
