#pragma once

#include <initializer_list>
#include <string_view>

#include "core/ops/op.h"

// What the ops of several families share.
namespace detcheck {

inline InputDef like(std::string_view name) { return {name, Role::Like}; }
inline InputDef optional(std::string_view name, Role role = Role::Data) {
  return {name, role, Presence::Optional};
}
inline AttributeDef integer_attribute(std::string_view name, int64_t fallback) {
  return {name, AttributeDef::Kind::Integer, fallback};
}
inline AttributeDef number_attribute(std::string_view name, double fallback) {
  return {name, AttributeDef::Kind::Number, fallback};
}
inline AttributeDef list_attribute(std::string_view name) { return {name, AttributeDef::Kind::List}; }
// The first choice is the default.
inline AttributeDef choice_attribute(std::string_view name, std::vector<std::string> choices) {
  return {name, AttributeDef::Kind::Text, choices.front(), choices};
}

template <DType Type>
DType always(const OpUse& /*use*/) {
  return Type;
}

// The gradient of an op that only reshapes its first input.
inline Value reshape_back(const Backward& b, size_t /*input*/) {
  return emit("ReshapeLike", {b.gradient, b[0]});
}
inline Value flattened(Value x) { return emit("Reshape", {x, integers(x, {-1})}); }
inline Value axes_from(Value x, int64_t axis) { return emit("TrailingAxes", {x}, {{"axis", axis}}); }

// Both throw Misfit if the shapes do not broadcast.
Shape broadcast_or_throw(const Shape& a, const Shape& b);
void check_broadcasts_to(const Shape& from, const Shape& to);
Tensor map(Backend& backend, Fn fn, std::initializer_list<Tensor> operands);

template <Fn Function>
Tensor map_operands(const OpCall& call) {
  if (call.operands.size() == 1) return map(call.backend, Function, {call[0]});
  if (call.operands.size() == 2) return map(call.backend, Function, {call[0], call[1]});
  return map(call.backend, Function, {call[0], call[1], call[2]});
}

using GradientRule = Value (*)(const Backward&, size_t);

template <Fn Function>
OpDef unary(std::string_view name, Types types, GradientRule gradient) {
  return {.name = name,
          .inputs = {{"X"}},
          .types = types,
          .evaluate = map_operands<Function>,
          .gradient = gradient,
          .widens = true};
}

Tensor scalar(Backend& backend, DType dtype, double number);
Tensor zeros(Backend& backend, DType dtype, const Shape& shape);
// A dense copy of a strided window.
Tensor window(Backend& backend, const Tensor& x, const Layout& layout, const Shape& shape);
// Moves `x` along each axis by `shift`, in a frame of this shape: zeros come in, and what leaves is lost.
Tensor reframed(Backend& backend, const Tensor& x, const Shape& shift, const Shape& shape);
// int64 0, step, 2 step, ...
Tensor counting(Backend& backend, int64_t count, int64_t step = 1);
// `shape` must be one that `x` broadcasts to.
Tensor expanded(Backend& backend, const Tensor& x, const Shape& shape);
Tensor transposed(Backend& backend, const Tensor& x, const Shape& order);
// Combines the axes marked in `reduced`, which keep a size of 1.
Tensor reduced_over(const OpCall& call, Combine combine, const Tensor& x, const std::vector<bool>& reduced);
// Sums `x` down to a shape that broadcasts to its own.
Tensor summed_to(const OpCall& call, const Tensor& x, const Shape& shape);

// Throws InvalidValue for a negative size, or for so many elements that a size must be garbage.
void check_possible(const Shape& shape);
// The product of the sizes of axes [first, last).
int64_t span_of(const Shape& shape, int64_t first, int64_t last);
// Counts a negative axis from the end. Throws Misfit if it is out of range.
int64_t checked_axis(int64_t axis, int64_t rank);
// Marks the listed axes. Throws Misfit on a bad or repeated one.
std::vector<bool> marked_axes(const Shape& axes, int64_t rank);

// An operand's values, read on the host.
Shape integers_of(const OpCall& call, size_t operand);
double only_value_of(const OpCall& call, size_t operand, std::string_view name);

// Throws InvalidValue unless each index is in [lowest, size), and counts negative ones from the end.
void resolve_indices(Shape& indices, const Shape& index_shape, int64_t lowest, int64_t size);
[[noreturn]] void throw_out_of_range(int64_t index, int64_t position, const Shape& index_shape,
                                     int64_t lowest, int64_t size);
Tensor rows_on(Backend& backend, const Shape& rows);

}  // namespace detcheck
