// Ops that rank or add up the elements along one axis.

#include <fmt/format.h>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// As [outer, axis, inner].
Tensor lines_of(const Tensor& x, int64_t axis) {
  const Shape& shape = x.shape();
  return x.reshaped({span_of(shape, 0, axis), shape[axis], span_of(shape, axis + 1, x.rank())});
}

Tensor reversed(Backend& backend, const Tensor& lines) {
  const Shape strides = strides_of(lines.shape());
  return window(backend, lines, {(lines.shape()[1] - 1) * strides[1], {strides[0], -strides[1], 1}},
                lines.shape());
}

Tensor top_positions(const OpCall& call) {
  Shape shape = call[0].shape();
  const int64_t axis = checked_axis(call.integer("axis"), call[0].rank());
  const double count = only_value_of(call, 1, "K");
  if (count < 0 || count > static_cast<double>(shape[axis])) {
    throw Misfit(fmt::format("K is {}, but axis {} of shape {} has {} elements", count, axis,
                             to_string(shape), shape[axis]));
  }
  shape[axis] = static_cast<int64_t>(count);
  return call.backend.top(lines_of(call[0], axis), shape[axis], call.flag("largest")).reshaped(shape);
}

std::vector<Value> expand_top(const OpUse& use) {
  const Value indices = emit("TopPositions", use.inputs, use.attributes());
  const Value positions = emit("RowsOfElements", {use[0], indices}, {{"axis", use.integer("axis")}});
  return {emit("PickElements", {use[0], positions, indices}), indices};
}

// A NaN wins in both, as in PyTorch and NumPy.
template <bool Largest>
Tensor best_position(const OpCall& call) {
  Backend& backend = call.backend;
  Shape shape = call[0].shape();
  const int64_t axis = checked_axis(call.integer("axis"), call[0].rank());
  if (shape[axis] == 0) throw Misfit(fmt::format("axis {} of shape {} is empty", axis, to_string(shape)));
  Tensor lines = lines_of(call[0], axis);
  // The lowest integer has no negative.
  if (!Largest)
    lines = map(backend, Fn::Sub, {scalar(backend, lines.dtype(), is_float(lines.dtype()) ? 0 : -1), lines});
  const bool takes_last = call.flag("select_last_index");
  Tensor positions = backend.top(takes_last ? reversed(backend, lines) : lines, 1, true);
  if (takes_last) positions = map(backend, Fn::Sub, {rows_on(backend, {shape[axis] - 1}), positions});
  shape[axis] = 1;
  if (!call.flag("keepdims")) shape.erase(shape.begin() + axis);
  return positions.reshaped(shape);
}

template <bool Largest>
OpDef best_position_op(std::string_view name) {
  return {.name = name,
          .inputs = {{"data"}},
          .types = Types::Numbers,
          .attributes = {integer_attribute("axis", 0), integer_attribute("keepdims", 1),
                         integer_attribute("select_last_index", 0)},
          .evaluate = best_position<Largest>,
          .result_type = always<DType::Int64>,
          .widens = true};
}

// Each pass adds to every element the one that lies 1, 2, 4, ... places before it.
Tensor cumulative_sum(const OpCall& call) {
  Backend& backend = call.backend;
  only_value_of(call, 1, "axis");
  Tensor lines = lines_of(call[0], checked_axis(integers_of(call, 1)[0], call[0].rank()));
  const Shape shape = lines.shape();
  const Shape strides = strides_of(shape);
  lines = call.flag("reverse") ? reversed(backend, lines) : window(backend, lines, {0, strides}, shape);
  for (int64_t distance = 1; distance < shape[1]; distance *= 2) {
    const Shape overlap = {shape[0], shape[1] - distance, shape[2]};
    const Layout later{distance * strides[1], strides};
    const Tensor earlier = window(backend, lines, {0, strides}, overlap);
    const Tensor sums = map(backend, Fn::Add, {earlier, window(backend, lines, later, overlap)});
    backend.copy(sums, {0, strides_of(overlap)}, lines, later, overlap);
  }
  if (call.flag("exclusive")) lines = reframed(backend, lines, {0, 1, 0}, shape);
  return (call.flag("reverse") ? reversed(backend, lines) : lines).reshaped(call[0].shape());
}

Value cumulative_sum_gradient(const Backward& b, size_t /*input*/) {
  return emit("CumSum", {b.gradient, b[1]},
              {{"exclusive", b.integer("exclusive")}, {"reverse", int64_t{!b.flag("reverse")}}});
}

}  // namespace

std::vector<OpDef> ordering_ops() {
  return {
      {.name = "TopK",
       .inputs = {{"X"}, {"K", Role::Size}},
       .types = Types::Numbers,
       .attributes = {integer_attribute("axis", -1), integer_attribute("largest", 1),
                      integer_attribute("sorted", 1)},
       .outputs = 2,
       .expand = expand_top},
      {.name = "TopPositions",
       .inputs = {{"X"}, {"K", Role::Size}},
       .evaluate = top_positions,
       .result_type = always<DType::Int64>,
       .widens = true,
       .internal = true},
      best_position_op<true>("ArgMax"),
      best_position_op<false>("ArgMin"),
      {.name = "CumSum",
       .inputs = {{"x"}, {"axis", Role::Size}},
       .types = Types::Numbers,
       .attributes = {integer_attribute("exclusive", 0), integer_attribute("reverse", 0)},
       .evaluate = cumulative_sum,
       .gradient = cumulative_sum_gradient,
       .widens = true},
  };
}

}  // namespace detcheck
