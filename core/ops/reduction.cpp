#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// The axes that operand 1 names.
std::vector<bool> reduced_axes(const OpCall& call, int64_t rank) {
  const Shape axes = integers_of(call, 1);
  return axes.empty() ? std::vector<bool>(rank, !call.flag("noop_with_empty_axes")) : marked_axes(axes, rank);
}

template <Combine How>
Tensor reduce(const OpCall& call) {
  const bool of_bools = call[0].dtype() == DType::Bool;
  const Tensor x = of_bools ? call.backend.cast(call[0], DType::Int32) : call[0];
  const std::vector<bool> reduced = reduced_axes(call, x.rank());
  Tensor result = reduced_over(call, How, x, reduced);
  if (of_bools) result = map(call.backend, Fn::Greater, {result, scalar(call.backend, DType::Int32, 0)});
  if (call.flag("keepdims")) return result;

  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!reduced[axis]) shape.push_back(x.shape()[axis]);
  }
  return result.reshaped(shape);
}

// Repeats a reduction's result along the axes that it combined.
Tensor spread(const OpCall& call) {
  const Shape& shape = call[2].shape();
  const std::vector<bool> reduced = reduced_axes(call, call[2].rank());
  Shape kept = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (reduced[axis]) kept[axis] = 1;
  }
  return expanded(call.backend, call[0].reshaped(kept), shape);
}

Value spread_over_operand(const Backward& b, Value reduced) {
  return emit("Spread", {reduced, b[1], b[0]}, b.attributes());
}

// Ties share the gradient equally.
Value extremum_gradient(const Backward& b, size_t /*input*/) {
  const Value chosen = cast(emit("Equal", {b[0], spread_over_operand(b, b.result)}), b[0].dtype);
  const Value ties = emit("ReduceSum", {chosen, b[1]}, b.attributes());
  return spread_over_operand(b, b.gradient / ties) * chosen;
}

Tensor divide_by_count(const OpCall& call) {
  if (call[0].size() == 0) return call[0];
  const int64_t count = call[1].size() / call[0].size();
  if (count == 0 && is_integer(call[0].dtype())) throw InvalidValue("the mean of no integers is undefined");
  return map(call.backend, Fn::Div,
             {call[0], scalar(call.backend, call[0].dtype(), static_cast<double>(count))});
}

std::vector<Value> expand_mean(const OpUse& use) {
  return {emit("DivideByCount", {emit("ReduceSum", use.inputs, use.attributes()), use[0]})};
}

std::vector<Value> expand_l2(const OpUse& use) {
  const Value x = is_float(use[0].dtype) ? use[0] : cast(use[0], DType::Float64);
  return {cast(emit("NormRoot", {emit("ReduceSum", {x * x, use[1]}, use.attributes())}), use[0].dtype)};
}

// Unlike a plain square root, a norm of zero has a gradient of zero.
Value norm_root_gradient(const Backward& b, size_t /*input*/) {
  const Value zero = scalar_like(b.result, 0);
  const Value at_zero = emit("Equal", {b.result, zero});
  return where(at_zero, zero, b.gradient / (b.result * 2));
}

// Completes a definition with what all the reductions share.
OpDef reduction(OpDef op) {
  op.inputs = {{"data"}, optional("axes", Role::Size)};
  op.attributes = {integer_attribute("keepdims", 1), integer_attribute("noop_with_empty_axes", 0)};
  op.widens = true;
  return op;
}

}  // namespace

std::vector<OpDef> reduction_ops() {
  return {
      reduction({.name = "ReduceSum",
                 .types = Types::Numbers,
                 .evaluate = reduce<Combine::Add>,
                 .gradient = [](const Backward& b, size_t) { return spread_over_operand(b, b.gradient); },
                 .freedom = Freedom::Split}),
      reduction({.name = "ReduceMax", .evaluate = reduce<Combine::Max>, .gradient = extremum_gradient}),
      reduction({.name = "ReduceMin", .evaluate = reduce<Combine::Min>, .gradient = extremum_gradient}),
      reduction({.name = "ReduceMean", .types = Types::Numbers, .expand = expand_mean}),
      reduction({.name = "ReduceL2", .types = Types::Numbers, .expand = expand_l2}),
      {.name = "Spread",
       .inputs = {{"data"}, optional("axes", Role::Size), like("like")},
       .evaluate = spread,
       .internal = true},
      {.name = "SumLike",
       .inputs = {{"data"}, like("like")},
       .evaluate = [](const OpCall& call) { return summed_to(call, call[0], call[1].shape()); },
       .widens = true,
       .freedom = Freedom::Split,
       .internal = true},
      {.name = "DivideByCount",
       .inputs = {{"sum"}, like("terms")},
       .evaluate = divide_by_count,
       .gradient =
           [](const Backward& b, size_t) {
             return emit("DivideByCount", {b.gradient, b[1]});
           },
       .internal = true},
      {.name = "NormRoot",
       .inputs = {{"squares"}},
       .evaluate = map_operands<Fn::Sqrt>,
       .gradient = norm_root_gradient,
       .internal = true},
  };
}

}  // namespace detcheck
