#pragma once

#include <cstdint>

namespace detcheck {

// The elementwise functions. Each has one functor, which every backend shares.
enum class Fn : uint8_t {
  // Numbers to a number. Integers wrap round; their division truncates, and gives 0 for a divisor of 0.
  Add,
  Sub,
  Mul,
  Div,
  Pow,
  Min,
  Max,
  Neg,
  Abs,
  Sign,  // NaN for NaN.
  Relu,  // NaN for NaN.
  // Floats to a float.
  Sqrt,
  Reciprocal,
  Exp,
  Log,
  Tanh,
  Sigmoid,
  Erf,
  Gelu,
  GeluTanh,
  Softplus,
  Sin,
  Cos,
  Acos,
  Floor,
  Round,  // A half goes to the even neighbour.
  // Gradients of (incoming gradient, saved value), with PyTorch's results at zeros, Inf and NaN.
  TanhGrad,      // Saves the result.
  SigmoidGrad,   // Saves the result.
  ReluGrad,      // Saves the result.
  GeluGrad,      // Saves the operand.
  GeluTanhGrad,  // Saves the operand.
  SoftplusGrad,  // Saves the operand.
  // Numbers to a bool. Equal also takes bools.
  Equal,
  Less,
  LessOrEqual,
  Greater,
  GreaterOrEqual,
  // A float to a bool.
  IsNaN,
  IsInf,
  // Bools to a bool.
  And,
  Or,
  Not,
  // (bool, any, any) to that type.
  Where,
};

}  // namespace detcheck
