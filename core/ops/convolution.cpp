// A transposed convolution is the gradient of a plain one, so the two share their three kernels.

#include <fmt/format.h>

#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/support.h"
#include "core/ops/windows.h"

namespace detcheck {
namespace {

// The plain convolution that an op stands for. ConvTranspose is given its features, and gives its images.
struct Plan {
  bool is_transposed = false;
  Shape images;
  Shape weights;
  Shape features;
  std::vector<Sweep> sweeps;

  const Shape& input() const { return is_transposed ? features : images; }
  const Shape& output() const { return is_transposed ? images : features; }
};

void plan_transposed(const AttributeReader& attributes, const Shape& window, Plan& plan) {
  const size_t rank = window.size();
  const std::string& auto_pad = attributes.text("auto_pad");
  const Shape extra = sizes_in(attributes, "output_padding", rank, 0);
  const Shape asked = sizes_in(attributes, "output_shape", rank, 0);
  plan.sweeps = given_sweeps(attributes, window);
  for (size_t axis = 0; axis < rank; ++axis) {
    Sweep& sweep = plan.sweeps[axis];
    sweep.windows = plan.features[axis + 2];
    const int64_t full = sweep.reach() + extra[axis];
    int64_t size = full - sweep.before - sweep.after;
    if (attributes.has("output_shape") || auto_pad.starts_with("SAME")) {
      size = attributes.has("output_shape") ? asked[axis] : sweep.windows * sweep.stride;
      const int64_t total = std::max<int64_t>(0, full - size);
      sweep.before = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    if (size < 0)
      throw Misfit(fmt::format("`pads` take more than the {} elements of axis {}", full, axis + 2));
    plan.images.push_back(size);
  }
}

Plan plan_of(const AttributeReader& attributes, const Shape& input, const Shape& weights) {
  const auto misfit = [&](std::string_view why) {
    return Misfit(fmt::format("cannot convolve shape {} with weights of shape {}: {}", to_string(input),
                              to_string(weights), why));
  };
  if (input.size() != weights.size()) throw misfit("their ranks differ");
  if (input.size() < 3 || input.size() > 5) throw misfit("a convolution has from 1 to 3 dimensions");
  const int64_t groups = attributes.integer("group");
  if (groups < 1 || groups > std::max<int64_t>(1, weights[0]) || weights[0] % groups != 0) {
    throw misfit(fmt::format("{} groups do not divide the weights' first size", groups));
  }
  Plan plan{.is_transposed = attributes.flag("transposed"), .weights = weights};
  const int64_t channels = plan.is_transposed ? weights[0] : weights[1] * groups;
  if (input[1] != channels) throw misfit(fmt::format("they take {} channels, not {}", channels, input[1]));
  const Shape window(weights.begin() + 2, weights.end());
  if (plan.is_transposed) {
    plan.features = input;
    plan.images = {input[0], weights[1] * groups};
    plan_transposed(attributes, window, plan);
  } else {
    plan.images = input;
    plan.features = {input[0], weights[0]};
    plan.sweeps = sweeps_over(attributes, input, window);
    for (const Sweep& sweep : plan.sweeps) plan.features.push_back(sweep.windows);
  }
  check_possible(plan.output());
  return plan;
}

// The kernels take planes. A row is a plane of one row.
Tensor convolve_rows(const OpCall& call, Convolution convolution) {
  const Shape wanted = convolution.wanted().shape();
  for (Tensor* tensor : {&convolution.images, &convolution.weights, &convolution.features}) {
    const Shape& shape = tensor->shape();
    *tensor = tensor->reshaped({shape[0], shape[1], 1, shape[2]});
  }
  convolution.strides = {1, convolution.strides[0]};
  convolution.dilations = {1, convolution.dilations[0]};
  return call.backend.convolve(convolution, call.kernel).reshaped(wanted);
}

// Each depth of the features is an image of its own, with the planes under its window as more channels.
Tensor convolve_volumes(const OpCall& call, const Convolution& volumes) {
  Backend& backend = call.backend;
  const DType dtype = volumes.images.dtype();
  const Shape& images = volumes.images.shape();
  const Shape& weights = volumes.weights.shape();
  const Shape& features = volumes.features.shape();
  const int64_t depths = features[2];
  const int64_t taps = weights[2];
  const int64_t area = images[3] * images[4];
  const Shape stacks = {images[0], depths, images[1], taps, area};
  const Shape slices = {features[0], depths, features[1], features[3], features[4]};
  check_possible(stacks);

  Tensor stacked(dtype, stacks, nullptr);
  if (volumes.images.has_storage()) {
    const Shape strides = strides_of(images);
    stacked = window(backend, volumes.images,
                     {0, {strides[0], volumes.strides[0] * area, strides[1], volumes.dilations[0] * area, 1}},
                     stacks);
  }
  const Tensor sliced = volumes.features.has_storage()
                            ? transposed(backend, volumes.features, {0, 2, 1, 3, 4})
                            : Tensor(dtype, slices, nullptr);
  const Tensor result =
      backend.convolve({stacked.reshaped({images[0] * depths, images[1] * taps, images[3], images[4]}),
                        volumes.weights.reshaped({weights[0], weights[1] * taps, weights[3], weights[4]}),
                        sliced.reshaped({features[0] * depths, features[1], features[3], features[4]}),
                        {volumes.strides[1], volumes.strides[2]},
                        {volumes.dilations[1], volumes.dilations[2]}},
                       call.kernel);
  if (!volumes.weights.has_storage()) return result.reshaped(weights);
  if (!volumes.features.has_storage()) return transposed(backend, result.reshaped(slices), {0, 2, 1, 3, 4});

  Shape planes;
  for (int64_t i = 0; i < taps * depths; ++i) {
    planes.push_back(i / depths * volumes.dilations[0] + i % depths * volumes.strides[0]);
  }
  const int64_t channels = images[0] * images[1];
  const Tensor updates = transposed(backend, result.reshaped(stacks), {0, 2, 3, 1, 4});
  const Scatter scatter{Tensor(dtype, {channels, images[2], area}, nullptr),
                        updates.reshaped({channels, taps * depths, area}), rows_on(backend, planes)};
  return backend.scatter(scatter, {KernelFamily::Reference}).reshaped(images);
}

// Of the op's input, weights and output, gives the one that is null.
Tensor convolve(const OpCall& call, const Plan& plan, const Tensor* input, const Tensor* weights,
                const Tensor* output) {
  const Tensor* images = plan.is_transposed ? output : input;
  const Tensor* features = plan.is_transposed ? input : output;
  const Shape& wanted = weights == nullptr ? plan.weights : (input == nullptr ? plan.input() : plan.output());
  const DType dtype = call[0].dtype();
  if (element_count(plan.weights) == 0 || element_count(plan.features) == 0) {
    return zeros(call.backend, dtype, wanted);
  }
  Shape frame = {plan.images[0], plan.images[1]};
  Shape shift = {0, 0};
  Convolution convolution;
  for (const Sweep& sweep : plan.sweeps) {
    frame.push_back(sweep.reach());
    shift.push_back(images != nullptr ? sweep.before : -sweep.before);
    convolution.strides.push_back(sweep.stride);
    convolution.dilations.push_back(sweep.dilation);
  }
  check_possible(frame);
  const auto operand = [&](const Tensor* given, const Shape& shape) {
    return given != nullptr ? given->reshaped(shape) : Tensor(dtype, shape, nullptr);
  };
  const Tensor framed = images != nullptr ? reframed(call.backend, *images, shift, frame) : Tensor();
  convolution.images = operand(images != nullptr ? &framed : nullptr, frame);
  convolution.weights = operand(weights, plan.weights);
  convolution.features = operand(features, plan.features);
  const Tensor result = plan.sweeps.size() == 1   ? convolve_rows(call, convolution)
                        : plan.sweeps.size() == 2 ? call.backend.convolve(convolution, call.kernel)
                                                  : convolve_volumes(call, convolution);
  return images != nullptr ? result : reframed(call.backend, result, shift, wanted);
}

Tensor forward(const OpCall& call) {
  return convolve(call, plan_of(call, call[0].shape(), call[1].shape()), &call[0], &call[1], nullptr);
}

Tensor input_gradient(const OpCall& call) {
  return convolve(call, plan_of(call, call[1].shape(), call[2].shape()), nullptr, &call[2], &call[0]);
}

Tensor weight_gradient(const OpCall& call) {
  return convolve(call, plan_of(call, call[1].shape(), call[2].shape()), &call[1], nullptr, &call[0]);
}

template <bool Transposed>
OpDef convolution_op(std::string_view name, const std::vector<AttributeDef>& own_attributes) {
  return {.name = name,
          .inputs = {{"X"}, {"W"}, optional("B")},
          .types = Types::Floats,
          .attributes = window_attributes(false, own_attributes),
          .expand =
              [](const OpUse& use) {
                Attributes attributes = use.attributes();
                attributes["transposed"] = int64_t{Transposed};
                const Value sums = emit("Convolve", {use[0], use[1]}, attributes);
                return std::vector{use[2] ? sums + emit("PerChannel", {use[2], sums}) : sums};
              },
          .widens = true,
          .is_product = true,
          .framework_note =
              "convolutions vary in PyTorch and TensorFlow on a GPU, when cuDNN picks such an "
              "algorithm; use torch.use_deterministic_algorithms(True) or "
              "tf.config.experimental.enable_op_determinism()"};
}

}  // namespace

std::vector<OpDef> convolution_ops() {
  return {
      convolution_op<false>("Conv", {integer_attribute("group", 1)}),
      convolution_op<true>("ConvTranspose", {integer_attribute("group", 1), list_attribute("output_padding"),
                                             list_attribute("output_shape")}),
      {.name = "Convolve",
       .inputs = {{"X"}, {"W"}},
       .evaluate = forward,
       .gradient =
           [](const Backward& b, size_t i) {
             return emit(i == 0 ? "ConvolveInputGrad" : "ConvolveWeightGrad", {b.gradient, b[0], b[1]},
                         b.attributes());
           },
       .freedom = Freedom::Split,
       .internal = true},
      {.name = "ConvolveInputGrad",
       .inputs = {{"gradient"}, like("X"), {"W"}},
       .evaluate = input_gradient,
       .freedom = Freedom::Split,
       .internal = true},
      {.name = "ConvolveWeightGrad",
       .inputs = {{"gradient"}, {"X"}, like("W")},
       .evaluate = weight_gradient,
       .freedom = Freedom::Order,
       .internal = true},
  };
}

}  // namespace detcheck
