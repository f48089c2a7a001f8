#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/ops/families.h"
#include "core/ops/sampling.h"

namespace detcheck {
namespace {

// A negative margin crops.
struct Margins {
  Shape before;
  Shape padded;
};

// From operands 1 and 2, the pads and their axes.
Margins margins_of(const OpCall& call, const Shape& shape) {
  const Shape pads = integers_of(call, 1);
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (call.given(2)) axes = integers_of(call, 2);
  marked_axes(axes, std::ssize(shape));
  if (pads.size() != 2 * axes.size()) {
    throw Misfit(
        fmt::format("pads {} must have two numbers for each of {} axes", to_string(pads), axes.size()));
  }
  for (const int64_t pad : pads) check_possible({pad < 0 ? -(pad + 1) : pad});
  Margins margins{Shape(shape.size()), shape};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t axis = checked_axis(axes[i], std::ssize(shape));
    margins.before[axis] = pads[i];
    margins.padded[axis] += pads[i] + pads[axes.size() + i];
  }
  check_possible(margins.padded);
  return margins;
}

Tensor pad_with_zeros(const OpCall& call) {
  const Margins margins = margins_of(call, call[0].shape());
  return reframed(call.backend, call[0], margins.before, margins.padded);
}

Tensor unpad(const OpCall& call) {
  Shape shift = margins_of(call, call[3].shape()).before;
  for (int64_t& distance : shift) distance = -distance;
  return reframed(call.backend, call[0], shift, call[3].shape());
}

int64_t source_of(const std::string& mode, int64_t at, int64_t size) {
  if (size <= 1) return 0;
  if (mode == "edge") return std::clamp<int64_t>(at, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const int64_t phase = (at % period + period) % period;
  return phase < size ? phase : period - phase;
}

Samples border_samples(const OpCall& call, const Shape& shape) {
  const Margins margins = margins_of(call, shape);
  std::map<int64_t, Taps> axes;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (margins.before[axis] == 0 && margins.padded[axis] == shape[axis]) continue;
    Shape& sources = axes[axis].sources;
    // Cropping comes first, so a border never repeats what was cut off.
    const int64_t before = margins.before[axis];
    const int64_t first = std::max<int64_t>(0, -before);
    const int64_t kept = std::min(shape[axis], margins.padded[axis] - before) - first;
    if (kept <= 0 && margins.padded[axis] > 0) throw InvalidValue("no element is left to make a border from");
    for (int64_t place = 0; place < margins.padded[axis]; ++place) {
      sources.push_back(first + source_of(call.text("mode"), place - before - first, kept));
    }
  }
  return along_axes(shape, axes);
}

std::vector<Value> expand_pad(const OpUse& use) {
  const Value x = use[0];
  if (use.text("mode") != "constant") return {emit("PadWithOwn", {x, use[1], use[3]}, use.attributes())};
  const Value padded = emit("PadWithZeros", {x, use[1], use[3]});
  if (!use[2]) return {padded};
  const Value everywhere = emit("BroadcastLike", {scalar_like({x.emitter, kNoSlot, DType::Bool}, 1), x});
  const Value inside = emit("PadWithZeros", {everywhere, use[1], use[3]});
  return {where(inside, padded, emit("Reshape", {use[2], integers(x, {})}))};
}

constexpr std::string_view kPadWithOwnGrad = "PadWithOwnGrad";

}  // namespace

std::vector<OpDef> padding_ops() {
  const InputDef pads = {"pads", Role::Size};
  const InputDef axes = optional("axes", Role::Size);
  std::vector<OpDef> ops = {
      {.name = "Pad",
       .inputs = {{"data"}, pads, optional("constant_value"), axes},
       .attributes = {choice_attribute("mode", {"constant", "reflect", "edge", "wrap"})},
       .expand = expand_pad,
       .framework_note =
           "PyTorch documents that the gradients of reflection and replication padding vary on CUDA; "
           "torch.use_deterministic_algorithms(True) mends only replication"},
      {.name = "PadWithZeros",
       .inputs = {{"data"}, pads, axes},
       .evaluate = pad_with_zeros,
       .gradient =
           [](const Backward& b, size_t) {
             return emit("Unpad", {b.gradient, b[1], b[2], b[0]});
           },
       .internal = true},
      {.name = "Unpad",
       .inputs = {{"gradient"}, pads, axes, like("data")},
       .evaluate = unpad,
       .internal = true},
  };
  add_sampling_op<border_samples, kPadWithOwnGrad>(
      ops, {.name = "PadWithOwn", .inputs = {{"data"}, pads, axes}, .internal = true});
  return ops;
}

}  // namespace detcheck
