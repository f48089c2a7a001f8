// Ops that copy elements to other positions.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

bool is_permutation(const Shape& order) {
  Shape axes(order.size());
  std::iota(axes.begin(), axes.end(), 0);
  return std::ranges::is_permutation(order, axes);
}

Tensor transpose(const OpCall& call) {
  Shape order(call[0].rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (call.has("perm")) order = call.list("perm");
  if (std::ssize(order) != call[0].rank() || !is_permutation(order)) {
    throw Misfit(fmt::format("perm {} does not order the axes of shape {}", to_string(order),
                             to_string(call[0].shape())));
  }
  return transposed(call.backend, call[0], order);
}

Value transpose_gradient(const Backward& b, size_t /*input*/) {
  if (!b.has("perm")) return emit("Transpose", {b.gradient});
  const Shape& order = b.list("perm");
  Shape inverse(order.size());
  std::iota(inverse.begin(), inverse.end(), 0);
  std::ranges::sort(inverse, {}, [&](int64_t axis) { return order[axis]; });
  return emit("Transpose", {b.gradient}, {{"perm", inverse}});
}

Tensor expand(const OpCall& call) {
  const Shape shape = broadcast_or_throw(call[0].shape(), integers_of(call, 1));
  check_possible(shape);
  return expanded(call.backend, call[0], shape);
}

Tensor broadcast_like(const OpCall& call) {
  check_broadcasts_to(call[0].shape(), call[1].shape());
  return expanded(call.backend, call[0], call[1].shape());
}

Value unbroadcast(const Backward& b, size_t /*input*/) { return sum_like(b.gradient, b[0]); }

Tensor concat(const OpCall& call) {
  const int64_t axis = checked_axis(call.integer("axis"), call[0].rank());
  Shape shape = call[0].shape();
  shape[axis] = 0;
  for (const Tensor* part : call.operands) {
    Shape fitting = shape;
    if (part->rank() == call[0].rank()) fitting[axis] = part->shape()[axis];
    if (part->shape() != fitting) {
      throw Misfit(fmt::format("cannot join shapes {} and {} along axis {}", to_string(call[0].shape()),
                               to_string(part->shape()), axis));
    }
    shape[axis] += fitting[axis];
  }
  Tensor result = call.backend.allocate(call[0].dtype(), shape);
  Layout to{0, strides_of(shape)};
  for (const Tensor* part : call.operands) {
    call.backend.copy(*part, {0, strides_of(part->shape())}, result, to, part->shape());
    to.offset += part->shape()[axis] * to.strides[axis];
  }
  return result;
}

// The gradient of the last of the parts that are listed.
Tensor concat_gradient(const OpCall& call) {
  const int64_t axis = checked_axis(call.integer("axis"), call[0].rank());
  Layout from{0, strides_of(call[0].shape())};
  for (size_t part = 1; part + 1 < call.operands.size(); ++part) {
    from.offset += call[part].shape()[axis] * from.strides[axis];
  }
  return window(call.backend, call[0], from, call.operands.back()->shape());
}

Value concat_rule(const Backward& b, size_t input) {
  std::vector<Value> inputs = {b.gradient};
  inputs.insert(inputs.end(), b.inputs.begin(), b.inputs.begin() + static_cast<int64_t>(input) + 1);
  return emit("ConcatGrad", inputs, b.attributes());
}

struct Block {
  Layout layout;
  Shape shape;
};

// The part of `whole` that operands 1 to 4 (starts, ends, axes, steps) select.
Block sliced_block(const OpCall& call, const Shape& whole) {
  const Shape starts = integers_of(call, 1);
  const Shape ends = integers_of(call, 2);
  Shape axes(starts.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (call.given(3)) axes = integers_of(call, 3);
  const Shape steps = call.given(4) ? integers_of(call, 4) : Shape(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    throw Misfit(fmt::format("starts {}, ends {}, axes {} and steps {} differ in length", to_string(starts),
                             to_string(ends), to_string(axes), to_string(steps)));
  }
  marked_axes(axes, std::ssize(whole));

  Block block{{0, strides_of(whole)}, whole};
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = checked_axis(axes[i], std::ssize(whole));
    const int64_t size = whole[axis];
    if (steps[i] == 0) throw Misfit("a step is 0");
    if (size == 0) continue;
    const int64_t step = std::clamp(steps[i], -size, size);
    const int64_t highest = step > 0 ? size : size - 1;
    const auto clamped = [&](int64_t at, int64_t lowest) {
      return std::clamp(at < 0 ? at + size : at, lowest, highest);
    };
    const int64_t start = clamped(starts[i], 0);
    const int64_t end = clamped(ends[i], step > 0 ? 0 : -1);
    block.shape[axis] = std::max<int64_t>(0, (end - start + step + (step > 0 ? -1 : 1)) / step);
    block.layout.offset += start * block.layout.strides[axis];
    block.layout.strides[axis] *= step;
  }
  return block;
}

Tensor slice(const OpCall& call) {
  const Block block = sliced_block(call, call[0].shape());
  return window(call.backend, call[0], block.layout, block.shape);
}

Tensor slice_gradient(const OpCall& call) {
  const Block block = sliced_block(call, call[5].shape());
  Tensor result = zeros(call.backend, call[0].dtype(), call[5].shape());
  call.backend.copy(call[0], {0, strides_of(block.shape)}, result, block.layout, block.shape);
  return result;
}

}  // namespace

std::vector<OpDef> movement_ops() {
  const std::vector<InputDef> slice_inputs = {{"data"},
                                              {"starts", Role::Size},
                                              {"ends", Role::Size},
                                              optional("axes", Role::Size),
                                              optional("steps", Role::Size)};
  std::vector<InputDef> slice_gradient_inputs = slice_inputs;
  slice_gradient_inputs.push_back(like("like"));
  return {
      {.name = "Transpose",
       .inputs = {{"data"}},
       .attributes = {list_attribute("perm")},
       .evaluate = transpose,
       .gradient = transpose_gradient},
      {.name = "Expand",
       .inputs = {{"input"}, {"shape", Role::Size}},
       .evaluate = expand,
       .gradient = unbroadcast},
      {.name = "BroadcastLike",
       .inputs = {{"data"}, like("like")},
       .evaluate = broadcast_like,
       .gradient = unbroadcast,
       .internal = true},
      // Lowering makes it write to its target.
      {.name = "Assign",
       .inputs = {{"target", Role::Like}, {"value"}},
       .expand =
           [](const OpUse& use) {
             return std::vector{emit("BroadcastLike", {use[1], use[0]})};
           }},
      {.name = "ZerosLike",
       .inputs = {like("like")},
       .evaluate = [](const OpCall& call) { return zeros(call.backend, call[0].dtype(), call[0].shape()); },
       .result_type = [](const OpUse& use) { return use[0].dtype; },
       .internal = true},
      {.name = "Concat",
       .inputs = {{"inputs", Role::Data, Presence::Repeated}},
       .attributes = {{.name = "axis", .required = true}},
       .evaluate = concat,
       .gradient = concat_rule},
      {.name = "ConcatGrad",
       .inputs = {{"gradient"}, {"parts", Role::Like, Presence::Repeated}},
       .evaluate = concat_gradient,
       .internal = true},
      {.name = "Slice",
       .inputs = slice_inputs,
       .evaluate = slice,
       .gradient =
           [](const Backward& b, size_t) {
             return emit("SliceGrad", {b.gradient, b[1], b[2], b[3], b[4], b[0]});
           }},
      {.name = "SliceGrad", .inputs = slice_gradient_inputs, .evaluate = slice_gradient, .internal = true},
  };
}

}  // namespace detcheck
