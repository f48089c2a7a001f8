// Built from elementwise ops and one Gather, so the gradient of the grid follows from theirs.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

constexpr double kCubicSlope = -0.75;

// The sizes of the images, last first, which is the order of a grid's last axis.
Shape extent_of(const Shape& images) { return {images.rbegin(), images.rend() - 2}; }

Tensor grid_extent(const OpCall& call) {
  const Shape& images = call[0].shape();
  const Shape& grid = call[1].shape();
  const int64_t axes = call[0].rank() - 2;
  if (axes < 1 || axes > 3 || grid.size() != images.size() || grid[0] != images[0] || grid.back() != axes ||
      element_count(extent_of(images)) == 0) {
    throw Misfit(
        fmt::format("a grid of shape {} does not fit an input of shape {}: [N,C,H,W] is sampled by "
                    "[N,h,w,2], and likewise in 1-D and 3-D",
                    to_string(grid), to_string(images)));
  }
  return rows_on(call.backend, extent_of(images));
}

// [corners, axes]: the steps from a point's cell to each pixel that it reads, `taps` along each axis.
Tensor grid_corners(const OpCall& call) {
  const int64_t taps = call.integer("taps");
  const Shape block(call[0].shape().back(), taps);
  Shape steps;
  for (int64_t corner = 0; corner < element_count(block); ++corner) {
    const Shape at = coordinates_of(corner, block);
    for (auto step = at.rbegin(); step != at.rend(); ++step) steps.push_back(*step + 1 - taps / 2);
  }
  return rows_on(call.backend, steps).reshaped({element_count(block), std::ssize(block)});
}

// From cells [N, ..., corners, axes] to the nearest pixels' numbers among those of all the images.
Tensor grid_pixels(const OpCall& call) {
  const Shape extent = extent_of(call[1].shape());
  const int64_t axes = std::ssize(extent);
  const Shape cells = integers_of(call, 0);
  Shape pixels(cells.size() / axes);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    pixels[i] = i / (std::ssize(pixels) / call[1].shape()[0]);
    for (int64_t axis = axes; axis-- > 0;) {
      pixels[i] = pixels[i] * extent[axis] + std::clamp<int64_t>(cells[axes * i + axis], 0, extent[axis] - 1);
    }
  }
  return rows_on(call.backend, pixels).reshaped({call[0].shape().begin(), call[0].shape().end() - 1});
}

Tensor move_channels(const OpCall& call) {
  Shape order(call[0].rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, call.flag("to_last") ? order.begin() + 2 : order.end() - 1, order.end());
  return transposed(call.backend, call[0], order);
}

Value with_channels_moved(Value x, bool to_last) {
  return emit("MoveChannels", {x}, {{"to_last", int64_t{to_last}}});
}

Value floor_of(Value x) { return emit("Floor", {emit("StopGradient", {x})}); }

Value reflected(Value at, Value size, bool aligned) {
  const double low = aligned ? 0 : -0.5;
  const Value span = aligned ? emit("Max", {size - 1, scalar_like(size, 1)}) : size;
  const Value distance = emit("Abs", {at - low});
  const Value flips = floor_of(distance / span);
  const Value rest = distance - flips * span;
  const Value is_even = emit("Equal", {floor_of(flips * 0.5) * 2, flips});
  return where(is_even, rest, span - rest) + low;
}

// Unlike Clip, a point on the border has no gradient.
Value kept_inside(Value at, Value last) {
  const Value zero = scalar_like(at, 0);
  const Value raised = where(emit("LessOrEqual", {at, zero}), zero, at);
  return where(emit("GreaterOrEqual", {at, last}), last, raised);
}

Value within_padding(Value at, Value size, const OpUse& use) {
  if (use.text("padding_mode") == "reflection") at = reflected(at, size, use.flag("align_corners"));
  return use.text("padding_mode") != "zeros" ? kept_inside(at, size - 1) : at;
}

// Over the last axis, which stays, and has up to three elements.
Value product_of(Value factors) {
  const Value axes = integers(factors, {-1});
  const Value padded = emit("Pad", {factors, integers(axes, {0, 2}), scalar_like(factors, 1), axes});
  const auto part = [&](int64_t i) {
    return emit("Slice", {padded, integers(axes, {i}), integers(axes, {i + 1}), axes});
  };
  Value product = part(0);
  for (const int64_t i : {1, 2}) product = product * part(i);
  return product;
}

// Keys's cubic convolution. The outer taps are from 1 to 2 away.
Value cubic_weights(Value distance, Value is_inner) {
  const Value inner = (distance * (kCubicSlope + 2) - (kCubicSlope + 3)) * distance * distance + 1;
  return where(is_inner, inner, (((distance - 5) * distance + 8) * distance - 4) * kCubicSlope);
}

std::vector<Value> expand_grid_sample(const OpUse& use) {
  const Value images = use[0];
  const Value size = cast(emit("GridExtent", use.inputs), images.dtype);
  const Value last = size - 1;
  const Value corner_axis = integers(images, {-2});
  const bool is_cubic = use.text("mode") == "cubic";
  const Value shifted = emit("Unsqueeze", {use[1], corner_axis}) + 1;
  Value at = use.flag("align_corners") ? shifted * 0.5 * last : (shifted * size - 1) * 0.5;
  // As in PyTorch, cubic sampling pads each tap, and the others pad the point.
  if (!is_cubic) at = within_padding(at, size, use);

  Value cells;
  Value weights;
  if (use.text("mode") == "nearest") {
    cells = emit("Round", {emit("StopGradient", {at})});
  } else {
    const Value steps = cast(emit("GridCorners", {use[1]}, {{"taps", int64_t{is_cubic ? 4 : 2}}}), at.dtype);
    const Value is_far = emit("Greater", {steps, scalar_like(steps, 0)});
    const Value near = floor_of(at);
    const Value fraction = at - near;
    cells = near + steps;
    if (is_cubic) {
      cells = within_padding(cells, size, use);
      const Value is_inner = emit("Less", {emit("Abs", {steps - 0.5}), scalar_like(steps, 1)});
      const Value beyond = fraction - steps;
      weights = product_of(cubic_weights(where(is_far, -beyond, beyond), is_inner));
    } else {
      weights = product_of(where(is_far, fraction, 1 - fraction));
    }
  }
  const Value from_first = emit("GreaterOrEqual", {cells, scalar_like(cells, 0)});
  const Value in_range = emit("And", {from_first, emit("LessOrEqual", {cells, last})});
  const Value inside = emit("ReduceMin", {in_range, integers(images, {-1})});
  const Value table = emit("Flatten", {with_channels_moved(images, true)}, {{"axis", int64_t{-1}}});
  const Value pixels = emit("GridPixels", {cast(cells, DType::Int64), images});
  const Value corners = only_where(inside, emit("Gather", {table, pixels}));
  const Value sums = weights ? emit("ReduceSum", {corners * weights, corner_axis}) : corners;
  return {with_channels_moved(emit("Squeeze", {sums, corner_axis}), false)};
}

}  // namespace

std::vector<OpDef> grid_sample_ops() {
  return {
      {.name = "GridSample",
       .inputs = {{"X"}, {"grid"}},
       .types = Types::Floats,
       .attributes = {integer_attribute("align_corners", 0),
                      choice_attribute("mode", {"linear", "nearest", "cubic"}),
                      choice_attribute("padding_mode", {"zeros", "border", "reflection"})},
       .expand = expand_grid_sample,
       .widens = true,
       .framework_note =
           "PyTorch documents that the gradient of grid_sample varies on CUDA; use detcheck.torch.pin()"},
      {.name = "GridExtent",
       .inputs = {like("X"), like("grid")},
       .evaluate = grid_extent,
       .result_type = always<DType::Int64>,
       .internal = true},
      {.name = "GridCorners",
       .inputs = {like("grid")},
       .evaluate = grid_corners,
       .result_type = always<DType::Int64>,
       .internal = true},
      {.name = "MoveChannels",
       .inputs = {{"X"}},
       .evaluate = move_channels,
       .gradient = [](const Backward& b,
                      size_t) { return with_channels_moved(b.gradient, !b.flag("to_last")); },
       .internal = true},
      {.name = "GridPixels",
       .inputs = {{"cells", Role::Index}, like("X")},
       .evaluate = grid_pixels,
       .result_type = always<DType::Int64>,
       .internal = true},
  };
}

}  // namespace detcheck
