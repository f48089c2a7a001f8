// Built from elementwise ops and one Gather, so the gradient of the grid follows from theirs.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// [width, height], the order of a grid's last axis.
Tensor grid_extent(const OpCall& call) {
  const Shape& images = call[0].shape();
  const Shape& grid = call[1].shape();
  if (images.size() != 4 || grid.size() != 4 || grid[0] != images[0] || grid[3] != 2 ||
      images[2] * images[3] == 0) {
    throw Misfit(
        fmt::format("a grid of shape {} does not fit an input of shape {}: only 2-D sampling is "
                    "supported, of [N,C,H,W] by [N,h,w,2]",
                    to_string(grid), to_string(images)));
  }
  return rows_on(call.backend, {images[3], images[2]});
}

// From cells [N, h, w, corners, 2] to the nearest pixels' numbers among all N * H * W.
Tensor grid_pixels(const OpCall& call) {
  const Shape& images = call[1].shape();
  const Shape cells = integers_of(call, 0);
  Shape pixels(cells.size() / 2);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const int64_t image = i / (std::ssize(pixels) / images[0]);
    pixels[i] = (image * images[2] + std::clamp<int64_t>(cells[2 * i + 1], 0, images[2] - 1)) * images[3] +
                std::clamp<int64_t>(cells[2 * i], 0, images[3] - 1);
  }
  return rows_on(call.backend, pixels).reshaped({call[0].shape().begin(), call[0].shape().end() - 1});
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

// Applies `op` to the x and the y of the last axis, which stays.
Value of_both(std::string_view op, Value pairs) {
  const Value axes = integers(pairs, {-1});
  const Value x = emit("Slice", {pairs, integers(pairs, {0}), integers(pairs, {1}), axes});
  return emit(op, {x, emit("Slice", {pairs, integers(pairs, {1}), integers(pairs, {2}), axes})});
}

std::vector<Value> expand_grid_sample(const OpUse& use) {
  const Value images = use[0];
  const Value size = cast(emit("GridExtent", use.inputs), images.dtype);
  const Value last = size - 1;
  const Value corner_axis = integers(images, {3});
  const bool aligned = use.flag("align_corners");
  const Value shifted = emit("Unsqueeze", {use[1], corner_axis}) + 1;
  Value at = aligned ? shifted * 0.5 * last : (shifted * size - 1) * 0.5;
  if (use.text("padding_mode") == "reflection") at = reflected(at, size, aligned);
  if (use.text("padding_mode") != "zeros") at = kept_inside(at, last);

  Value cells;
  Value weights;
  if (use.text("mode") == "nearest") {
    cells = emit("Round", {emit("StopGradient", {at})});
  } else {
    const Value is_far = images.emitter->constant(
        Tensor::from_doubles(DType::Bool, {4, 2}, std::array<double, 8>{0, 0, 1, 0, 0, 1, 1, 1}));
    const Value near = floor_of(at);
    const Value fraction = at - near;
    cells = near + cast(is_far, at.dtype);
    weights = of_both("Mul", where(is_far, fraction, 1 - fraction));
  }
  const Value from_first = emit("GreaterOrEqual", {cells, scalar_like(cells, 0)});
  const Value inside = of_both("And", emit("And", {from_first, emit("LessOrEqual", {cells, last})}));
  const Value channels_last = emit("Transpose", {images}, {{"perm", Shape{0, 2, 3, 1}}});
  const Value table = emit("Flatten", {channels_last}, {{"axis", int64_t{3}}});
  const Value pixels = emit("GridPixels", {cast(cells, DType::Int64), images});
  const Value corners = only_where(inside, emit("Gather", {table, pixels}));
  const Value sums = weights ? emit("ReduceSum", {corners * weights, corner_axis}) : corners;
  return {emit("Transpose", {emit("Squeeze", {sums, corner_axis})}, {{"perm", Shape{0, 3, 1, 2}}})};
}

}  // namespace

std::vector<OpDef> grid_sample_ops() {
  return {
      {.name = "GridSample",
       .inputs = {{"X"}, {"grid"}},
       .types = Types::Floats,
       .attributes = {integer_attribute("align_corners", 0), choice_attribute("mode", {"linear", "nearest"}),
                      choice_attribute("padding_mode", {"zeros", "border", "reflection"})},
       .expand = expand_grid_sample,
       .widens = true,
       .framework_note =
           "PyTorch documents that the gradient of grid_sample varies on CUDA, and has no kernel "
           "for it that repeats"},
      {.name = "GridExtent",
       .inputs = {like("X"), like("grid")},
       .evaluate = grid_extent,
       .result_type = always<DType::Int64>,
       .internal = true},
      {.name = "GridPixels",
       .inputs = {{"cells", Role::Index}, like("X")},
       .evaluate = grid_pixels,
       .result_type = always<DType::Int64>,
       .internal = true},
  };
}

}  // namespace detcheck
