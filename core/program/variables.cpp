#include "core/program/variables.h"

#include <fmt/format.h>

#include "core/model/tensor_source.h"
#include "core/program/pins.h"
#include "core/program/precision.h"
#include "core/tensor/tensor_file.h"

namespace detcheck {
namespace {

using Kind = Binding::Kind;

constexpr std::array<std::string_view, 6> kSourceNames = {"Values",  "Fill",     "Normal",
                                                          "Uniform", "Integers", "File"};

}  // namespace

std::string slot_name(const std::string& slot, const std::string& parameter) {
  return fmt::format("optimizer.{}:{}", slot, parameter);
}

Variables::Variables(Builder& builder, Scope& scope)
    : builder_(&builder), scope_(&scope), model_(&builder.model()) {
  try {
    if (!model_->checkpoint.empty()) saved_ = read_all_safetensors(model_->checkpoint);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: start: {}", location(model_->path, model_->checkpoint_line), error.what()));
  }
}

void Variables::declare_given(const TensorSpec& tensor, Kind kind) {
  const bool lasts = kind != Kind::Fixed;
  const bool is_restored = lasts && !model_->checkpoint.empty();
  const bool is_drawn = tensor.is_drawn() && !is_restored;
  builder_->enter(tensor.name, is_restored ? "File" : kSourceNames[static_cast<size_t>(tensor.source)],
                  lasts ? Phase::Init : Phase::Input, tensor.line);
  Site& site = builder_->context().site;
  // State holds the model's constants, such as masks, wherever they are kept.
  const bool is_data = tensor.source == TensorSpec::Source::File && kind != Kind::State;
  site.origin = is_drawn ? Origin::Draw : (is_data ? Origin::Data : Origin::Constant);
  site.pin = is_drawn ? seed_pin(tensor.name) : "";

  TensorSource source(*model_, tensor, 0);
  const DType dtype = held_type(model_->precision, source.dtype());
  Value value;
  if (is_restored) {
    value = restored(tensor.name, dtype, shapes_[tensor.name] = source.whole_shape());
  } else {
    value = builder_->load(tensor, source.dtype());
    site.origin = Origin::Computed;
    value = cast(value, dtype);
  }
  scope_->bind(tensor.name, {value, kind});
  if (lasts) builder_->program().variables.push_back({tensor.name, value.slot});
}

Value Variables::declare_slot(const std::string& slot, const std::string& parameter, double initial,
                              int line) {
  const std::string name = slot_name(slot, parameter);
  const Value like = scope_->find(parameter).value;
  builder_->enter(name, "Fill", Phase::Init, line);
  builder_->context().site.origin = Origin::Constant;
  return declare_state(name, model_->checkpoint.empty()
                                 ? emit("BroadcastLike", {scalar_like(like, initial), like})
                                 : restored(name, like.dtype, shapes_.at(parameter)));
}

Value Variables::declare_scalar(const std::string& name, DType dtype, double initial, int line) {
  builder_->enter(name, "Fill", Phase::Init, line);
  builder_->context().site.origin = Origin::Constant;
  return declare_state(name, model_->checkpoint.empty() ? emit("Identity", {builder_->scalar(dtype, initial)})
                                                        : restored(name, dtype, {}));
}

Value Variables::declare_state(const std::string& name, Value value) {
  scope_->bind(name, {value, Kind::State});
  builder_->program().variables.push_back({name, value.slot});
  return value;
}

Value Variables::restored(const std::string& name, DType dtype, const Shape& shape) {
  const auto saved = saved_.extract(name);
  if (!saved) fail(fmt::format("it lacks `{}`", name));
  const Tensor& tensor = saved.mapped();
  if (tensor.dtype() != dtype || tensor.shape() != shape) {
    fail(fmt::format("`{}` is {} {} there, but {} {} in the model", name, name_of(tensor.dtype()),
                     to_string(tensor.shape()), name_of(dtype), to_string(shape)));
  }
  return builder_->load(
      builder_->program().restored.emplace_back(TensorSpec{.name = name, .dtype = dtype, .values = tensor}),
      dtype);
}

void Variables::check_checkpoint_used() const {
  if (!saved_.empty()) fail(fmt::format("it holds `{}`, which the model lacks", saved_.begin()->first));
}

void Variables::fail(const std::string& cause) const {
  throw Error(fmt::format("{}: start: the checkpoint {} does not fit: {}",
                          location(model_->path, model_->checkpoint_line), model_->checkpoint.string(),
                          cause));
}

void Variables::probe_all(Phase phase) {
  for (const Variable& variable : builder_->program().variables) {
    const Binding& binding = scope_->find(variable.name);
    builder_->enter(variable.name, "Probe", phase, 0);
    builder_->probe(binding.value, variable.name,
                    binding.kind == Kind::Parameter ? Part::Parameter : Part::State);
  }
}

}  // namespace detcheck
