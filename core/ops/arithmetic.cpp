#include <fmt/format.h>

#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

OpDef binary(std::string_view name, Tensor (*evaluate)(const OpCall&), GradientRule gradient) {
  return {.name = name,
          .inputs = {{"A"}, {"B"}},
          .types = Types::Numbers,
          .evaluate = evaluate,
          .gradient = gradient,
          .widens = true};
}

Tensor divide(const OpCall& call) {
  if (is_integer(call[1].dtype())) {
    const Shape divisors = integers_of(call, 1);
    if (const auto zero = std::ranges::find(divisors, 0); zero != divisors.end()) {
      throw InvalidValue(fmt::format("the integer divisor at {} is 0",
                                     to_string(coordinates_of(zero - divisors.begin(), call[1].shape()))));
    }
  }
  return map_operands<Fn::Div>(call);
}

Value divide_gradient(const Backward& b, size_t input) {
  return sum_like(input == 0 ? b.gradient / b[1] : -(b.gradient * (b.result / b[1])), b[input]);
}

// PyTorch's sign of NaN is 0, where ONNX's is NaN.
Value abs_gradient(const Backward& b, size_t /*input*/) {
  const Value is_number = emit("Equal", {b[0], b[0]});
  return b.gradient * emit("Sign", {only_where(is_number, b[0])});
}

Value flat_gradient(const Backward& b, size_t /*input*/) { return emit("ZerosLike", {b[0]}); }

Value power_gradient(const Backward& b, size_t input) {
  const Value base = b[0];
  const Value exponent = b[1];
  const Value zero = scalar_like(base, 0);
  if (input == 0) {
    const Value slope = b.gradient * (exponent * emit("Power", {base, exponent - 1}));
    return sum_like(where(emit("Equal", {exponent, zero}), zero, slope), base);
  }
  const Value flat = emit("And", {emit("Equal", {base, zero}), emit("GreaterOrEqual", {exponent, zero})});
  const Value slope = b.result * emit("Log", {base});
  return sum_like(b.gradient * where(flat, zero, slope), exponent);
}

// The exponent may have another type than the base, and the result has the base's.
std::vector<Value> expand_pow(const OpUse& use) {
  const DType type = is_integer(use[0].dtype) && is_float(use[1].dtype) ? DType::Float64 : use[0].dtype;
  return {cast(emit("Power", {cast(use[0], type), cast(use[1], type)}), use[0].dtype)};
}

OpDef power() {
  OpDef op = binary("Power", map_operands<Fn::Pow>, power_gradient);
  op.internal = true;
  return op;
}

}  // namespace

std::vector<OpDef> arithmetic_ops() {
  return {
      binary("Add", map_operands<Fn::Add>,
             [](const Backward& b, size_t i) { return sum_like(b.gradient, b[i]); }),
      binary("Sub", map_operands<Fn::Sub>,
             [](const Backward& b, size_t i) { return sum_like(i == 0 ? b.gradient : -b.gradient, b[i]); }),
      binary("Mul", map_operands<Fn::Mul>,
             [](const Backward& b, size_t i) { return sum_like(b.gradient * b[1 - i], b[i]); }),
      binary("Div", divide, divide_gradient),
      {.name = "Pow",
       .inputs = {{"X"}, {"Y", Role::Number}},
       .types = Types::Numbers,
       .expand = expand_pow,
       .widens = true},
      power(),
      unary<Fn::Neg>("Neg", Types::Numbers, [](const Backward& b, size_t) { return -b.gradient; }),
      unary<Fn::Abs>("Abs", Types::Numbers, abs_gradient),
      unary<Fn::Sign>("Sign", Types::Numbers, flat_gradient),
      unary<Fn::Floor>("Floor", Types::Floats, flat_gradient),
      unary<Fn::Round>("Round", Types::Floats, flat_gradient),
      unary<Fn::Sqrt>("Sqrt", Types::Floats,
                      [](const Backward& b, size_t) { return b.gradient / (b.result * 2); }),
      unary<Fn::Reciprocal>("Reciprocal", Types::Floats,
                            [](const Backward& b, size_t) { return -(b.gradient * (b.result * b.result)); }),
      unary<Fn::Exp>("Exp", Types::Floats, [](const Backward& b, size_t) { return b.gradient * b.result; }),
      unary<Fn::Log>("Log", Types::Floats, [](const Backward& b, size_t) { return b.gradient / b[0]; }),
      unary<Fn::Sin>("Sin", Types::Floats,
                     [](const Backward& b, size_t) { return b.gradient * emit("Cos", {b[0]}); }),
      unary<Fn::Cos>("Cos", Types::Floats,
                     [](const Backward& b, size_t) { return b.gradient * -emit("Sin", {b[0]}); }),
      unary<Fn::Acos>(
          "Acos", Types::Floats,
          [](const Backward& b, size_t) { return -(b.gradient / emit("Sqrt", {1 - b[0] * b[0]})); }),
  };
}

}  // namespace detcheck
