#pragma once

#include <type_traits>

#include "core/math/fn.h"
#include "core/math/pow.h"
#include "core/math/sigmoids.h"
#include "core/math/trigonometry.h"

namespace detcheck::math {

// The element types that a functor takes. Bools are passed as bytes that hold 0 or 1.
enum class Domain : uint8_t { Numbers, Floats, Bools, NumbersAndBools };

template <int Operands, Domain Types, bool Predicate = false>
struct Signature {
  static constexpr int kOperands = Operands;
  static constexpr Domain kDomain = Types;
  static constexpr bool kGivesBool = Predicate;
};

// Each has `apply`. Kernels make the NaNs canonical when they store the result.
template <Fn>
struct Functor;

// Integers are computed unsigned, where overflow wraps round.
template <class T>
DETCHECK_INLINE auto wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

template <class T>
DETCHECK_INLINE T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (b == -1) return static_cast<T>(-wrapping(a));  // The lowest integer over -1 would trap.
  }
  return a / b;
}

template <class T>
DETCHECK_INLINE T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    auto result = wrapping(T{1});
    auto square = wrapping(base);
    for (auto rest = wrapping(exponent); rest != 0; rest >>= 1, square *= square) {
      if ((rest & 1) != 0) result *= square;
    }
    return static_cast<T>(result);
  } else {
    // A square is correctly rounded, so a kernel may multiply where it knows the exponent.
    return exponent == 2 ? base * base : pow(base, exponent);
  }
}

// Both propagate NaN and put -0 below +0, so a chain of them gives one result in any order.
template <class T>
DETCHECK_INLINE T minimum(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return a < b ? a : b;
  } else {
    const T lower = bit_cast<T>(bits_of(a < b ? a : b) | bits_of(b < a ? b : a));
    return either_is_nan(a, b) ? nan<T>() : lower;
  }
}

template <class T>
DETCHECK_INLINE T maximum(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return a > b ? a : b;
  } else {
    const T higher = bit_cast<T>(bits_of(a > b ? a : b) & bits_of(b > a ? b : a));
    return either_is_nan(a, b) ? nan<T>() : higher;
  }
}

template <class T>
DETCHECK_INLINE T magnitude(T x) {
  if constexpr (std::is_integral_v<T>) {
    return x < 0 ? static_cast<T>(-wrapping(x)) : x;
  } else {
    return abs(x);
  }
}

template <class T>
DETCHECK_INLINE T sign(T x) {
  const T zero_or_nan = x == 0 ? T(0) : x;
  const T unless_positive = x < 0 ? T(-1) : zero_or_nan;
  return x > 0 ? T(1) : unless_positive;
}

template <class T>
DETCHECK_INLINE T normal_cdf(T x) {
  return T(0.5) * (1 + erf(x * T(0.7071067811865476)));
}

template <class T>
DETCHECK_INLINE T gelu_slope(T x) {
  return fma(x, exp(T(-0.5) * x * x) * T(0.3989422804014327), normal_cdf(x));
}

constexpr double kGeluScale = 0.7978845608028654;  // sqrt(2 / pi)
constexpr double kGeluCubic = 0.044715;

template <class T>
DETCHECK_INLINE T gelu_gate(T x) {
  return tanh(T(kGeluScale) * fma(T(kGeluCubic), x * x * x, x));
}

template <class T>
DETCHECK_INLINE T gelu_tanh_slope(T x) {
  const T gate = gelu_gate(x);
  const T inner_slope = T(kGeluScale) * fma(T(3 * kGeluCubic), x * x, T(1));
  return fma(T(0.5) * x * fma(-gate, gate, T(1)), inner_slope, T(0.5) * (1 + gate));
}

// The result is an expression of `a`, and of `b` if there are two operands.
#define DETCHECK_FUNCTOR(name, result, ...)                                \
  template <>                                                              \
  struct Functor<Fn::name> : Signature<__VA_ARGS__> {                      \
    static constexpr const char* kName = #name;                            \
    template <class T>                                                     \
    static DETCHECK_INLINE auto apply(T a, [[maybe_unused]] T b = T{}) {   \
      return static_cast<std::conditional_t<kGivesBool, bool, T>>(result); \
    }                                                                      \
  }

DETCHECK_FUNCTOR(Add, wrapping(a) + wrapping(b), 2, Domain::Numbers);
DETCHECK_FUNCTOR(Sub, wrapping(a) - wrapping(b), 2, Domain::Numbers);
DETCHECK_FUNCTOR(Mul, wrapping(a) * wrapping(b), 2, Domain::Numbers);
DETCHECK_FUNCTOR(Div, divide(a, b), 2, Domain::Numbers);
DETCHECK_FUNCTOR(Pow, power(a, b), 2, Domain::Numbers);
DETCHECK_FUNCTOR(Min, minimum(a, b), 2, Domain::Numbers);
DETCHECK_FUNCTOR(Max, maximum(a, b), 2, Domain::Numbers);
DETCHECK_FUNCTOR(Neg, -wrapping(a), 1, Domain::Numbers);
DETCHECK_FUNCTOR(Abs, magnitude(a), 1, Domain::Numbers);
DETCHECK_FUNCTOR(Sign, sign(a), 1, Domain::Numbers);
DETCHECK_FUNCTOR(Relu, a < 0 ? T(0) : a, 1, Domain::Numbers);

DETCHECK_FUNCTOR(Sqrt, sqrt(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Reciprocal, 1 / a, 1, Domain::Floats);
DETCHECK_FUNCTOR(Exp, exp(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Log, log(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Tanh, tanh(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Sigmoid, sigmoid(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Erf, erf(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Gelu, normal_cdf(a) * a, 1, Domain::Floats);
DETCHECK_FUNCTOR(GeluTanh, T(0.5) * a * (1 + gelu_gate(a)), 1, Domain::Floats);
DETCHECK_FUNCTOR(Softplus, softplus(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Sin, sin(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Cos, cos(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Acos, acos(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Floor, floor(a), 1, Domain::Floats);
DETCHECK_FUNCTOR(Round, round(a), 1, Domain::Floats);

DETCHECK_FUNCTOR(TanhGrad, fma(-b, b, T(1)) * a, 2, Domain::Floats);
DETCHECK_FUNCTOR(SigmoidGrad, (1 - b) * a * b, 2, Domain::Floats);
DETCHECK_FUNCTOR(ReluGrad, b <= 0 ? T(0) : a, 2, Domain::Floats);
DETCHECK_FUNCTOR(GeluGrad, gelu_slope(b) * a, 2, Domain::Floats);
DETCHECK_FUNCTOR(GeluTanhGrad, gelu_tanh_slope(b) * a, 2, Domain::Floats);
DETCHECK_FUNCTOR(SoftplusGrad, sigmoid(b) * a, 2, Domain::Floats);

DETCHECK_FUNCTOR(Equal, a == b, 2, Domain::NumbersAndBools, true);
DETCHECK_FUNCTOR(Less, a < b, 2, Domain::Numbers, true);
DETCHECK_FUNCTOR(LessOrEqual, a <= b, 2, Domain::Numbers, true);
DETCHECK_FUNCTOR(Greater, a > b, 2, Domain::Numbers, true);
DETCHECK_FUNCTOR(GreaterOrEqual, a >= b, 2, Domain::Numbers, true);
DETCHECK_FUNCTOR(IsNaN, is_nan(a), 1, Domain::Floats, true);
DETCHECK_FUNCTOR(IsInf, abs(a) == infinity<T>(), 1, Domain::Floats, true);
DETCHECK_FUNCTOR(And, (a & b), 2, Domain::Bools);
DETCHECK_FUNCTOR(Or, a | b, 2, Domain::Bools);
DETCHECK_FUNCTOR(Not, a ^ 1, 1, Domain::Bools);

#undef DETCHECK_FUNCTOR

// Where only moves elements, so it has no functor; every Fn before it has one.
constexpr int kFunctorCount = static_cast<int>(Fn::Where);

}  // namespace detcheck::math
