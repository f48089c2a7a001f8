#include <fmt/format.h>

#include <numeric>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

Tensor trailing_axes(const OpCall& call) {
  const int64_t first = checked_axis(call.integer("axis"), call[0].rank());
  Shape axes(call[0].rank() - first);
  std::iota(axes.begin(), axes.end(), first);
  return rows_on(call.backend, axes);
}

Tensor axes_beside_channels(const OpCall& call) {
  Shape axes = {0};
  for (int64_t axis = 2; axis < call[0].rank(); ++axis) axes.push_back(axis);
  return rows_on(call.backend, axes);
}

// Passes on a tensor that must broadcast to another's shape without changing it.
Tensor fit_inside(const OpCall& call) {
  check_broadcasts_to(call[0].shape(), call[1].shape());
  return call[0];
}

// [C] to the shape that broadcasts along axis 1 of another tensor.
Tensor per_channel(const OpCall& call) {
  if (call[1].rank() < 2 || call[0].shape() != Shape{call[1].shape()[1]}) {
    throw Misfit(fmt::format("shape {} does not hold one number for each channel of shape {}",
                             to_string(call[0].shape()), to_string(call[1].shape())));
  }
  Shape shape(call[1].rank() - 1, 1);
  shape[0] = call[0].size();
  return call[0].reshaped(shape);
}

Tensor grouped(const OpCall& call) {
  const Shape& shape = call[0].shape();
  const int64_t groups = call.integer("num_groups");
  if (shape.size() < 2 || groups < 1 || shape[1] % groups != 0) {
    throw Misfit(fmt::format("{} groups do not divide the channels of shape {}", groups, to_string(shape)));
  }
  return call[0].reshaped({shape[0], groups, span_of(shape, 1, call[0].rank()) / groups});
}

Value inverse_root(Value x, const OpUse& use) {
  return emit("Reciprocal", {emit("Sqrt", {x + use.number("epsilon")})});
}

struct Standardized {
  Value x;
  Value mean;
  Value variance;
  Value inverse_deviation;
};

Standardized standardized(Value x, Value axes, const OpUse& use) {
  const Value mean = emit("ReduceMean", {x, axes});
  const Value centred = x - mean;
  const Value variance = emit("ReduceMean", {centred * centred, axes});
  const Value inverse_deviation = inverse_root(variance, use);
  return {centred * inverse_deviation, mean, variance, inverse_deviation};
}

// By inputs 1 and 2.
Value scaled_by_channel(Value x, const OpUse& use) {
  const Value scaled = x * emit("PerChannel", {use[1], x});
  return scaled + emit("PerChannel", {use[2], x});
}

void check_stash_type(const OpUse& use) {
  if (use.integer("stash_type") != 1) throw Misfit("`stash_type` must be 1");
}

// Widens by itself, because the statistics keep the wider type.
std::vector<Value> expand_layer_norm(const OpUse& use) {
  check_stash_type(use);
  const DType type = is_half(use[0].dtype) ? DType::Float32 : use[0].dtype;
  const Value x = cast(use[0], type);
  const Standardized standard = standardized(x, axes_from(x, use.integer("axis")), use);
  Value result = standard.x * emit("FitInside", {cast(use[1], type), x});
  if (use[2]) result = result + emit("FitInside", {cast(use[2], type), x});
  return {cast(result, use[0].dtype), standard.mean, standard.inverse_deviation};
}

std::vector<Value> expand_rms_norm(const OpUse& use) {
  check_stash_type(use);
  const Value x = use[0];
  const Value axes = axes_from(x, use.integer("axis"));
  const Value unit = x * inverse_root(emit("ReduceMean", {x * x, axes}), use);
  return {unit * emit("FitInside", {use[1], x})};
}

std::vector<Value> expand_group_norm(const OpUse& use) {
  check_stash_type(use);
  const Value groups = emit("Grouped", {use[0]}, use.attributes());
  const Value standard = standardized(groups, integers(groups, {2}), use).x;
  return {scaled_by_channel(emit("ReshapeLike", {standard, use[0]}), use)};
}

std::vector<Value> expand_instance_norm(const OpUse& use) {
  return {scaled_by_channel(standardized(use[0], axes_from(use[0], 2), use).x, use)};
}

std::vector<Value> expand_batch_norm(const OpUse& use) {
  const Value x = use[0];
  const Value old_mean = emit("PerChannel", {use[3], x});
  const Value old_variance = emit("PerChannel", {use[4], x});
  if (!use.flag("training_mode")) {
    const Value centred = x - old_mean;
    const Value result = scaled_by_channel(centred * inverse_root(old_variance, use), use);
    return {result, flattened(old_mean), flattened(old_variance)};
  }
  const Standardized standard = standardized(x, emit("AxesBesideChannels", {x}), use);
  const auto running = [&](Value old, Value current) {
    const Value kept = old * use.number("momentum");
    return flattened(kept + current * (1 - use.number("momentum")));
  };
  return {scaled_by_channel(standard.x, use), running(old_mean, standard.mean),
          running(old_variance, standard.variance)};
}

OpDef axis_lister(std::string_view name, Tensor (*evaluate)(const OpCall&)) {
  return {.name = name,
          .inputs = {like("like")},
          .evaluate = evaluate,
          .result_type = always<DType::Int64>,
          .internal = true};
}

}  // namespace

std::vector<OpDef> normalization_ops() {
  const AttributeDef epsilon = number_attribute("epsilon", 1e-5);
  const AttributeDef stash_type = integer_attribute("stash_type", 1);
  return {
      {.name = "LayerNormalization",
       .inputs = {{"X"}, {"Scale"}, optional("B")},
       .types = Types::Floats,
       .attributes = {integer_attribute("axis", -1), epsilon, stash_type},
       .outputs = 3,
       .expand = expand_layer_norm},
      {.name = "RMSNormalization",
       .inputs = {{"X"}, {"scale"}},
       .types = Types::Floats,
       .attributes = {integer_attribute("axis", -1), epsilon, stash_type},
       .expand = expand_rms_norm,
       .widens = true},
      {.name = "GroupNormalization",
       .inputs = {{"X"}, {"scale"}, {"bias"}},
       .types = Types::Floats,
       .attributes = {epsilon, {.name = "num_groups", .required = true}, stash_type},
       .expand = expand_group_norm,
       .widens = true},
      {.name = "InstanceNormalization",
       .inputs = {{"input"}, {"scale"}, {"B"}},
       .types = Types::Floats,
       .attributes = {epsilon},
       .expand = expand_instance_norm,
       .widens = true},
      {.name = "BatchNormalization",
       .inputs = {{"X"}, {"scale"}, {"B"}, {"input_mean"}, {"input_var"}},
       .types = Types::Floats,
       .attributes = {epsilon, number_attribute("momentum", 0.9), integer_attribute("training_mode", 0)},
       .outputs = 3,
       .expand = expand_batch_norm,
       .widens = true},
      axis_lister("TrailingAxes", trailing_axes),
      axis_lister("AxesBesideChannels", axes_beside_channels),
      {.name = "FitInside",
       .inputs = {{"data"}, like("like")},
       .evaluate = fit_inside,
       .gradient = [](const Backward& b, size_t) { return b.gradient; },
       .internal = true},
      {.name = "PerChannel",
       .inputs = {{"data"}, like("like")},
       .evaluate = per_channel,
       .gradient = reshape_back,
       .internal = true},
      {.name = "Grouped",
       .inputs = {{"data"}},
       .evaluate = grouped,
       .gradient = reshape_back,
       .internal = true},
  };
}

}  // namespace detcheck
