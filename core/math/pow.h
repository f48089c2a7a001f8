#pragma once

#include "core/math/exp_log.h"

namespace detcheck::math {

// A number with twice a double's precision.
struct TwoDoubles {
  double high;
  double low;
};

// Exact if `large` is zero or no smaller in magnitude than `small`.
DETCHECK_INLINE TwoDoubles exact_sum(double large, double small) {
  const double sum = large + small;
  return {sum, (large - sum) + small};
}

DETCHECK_INLINE TwoDoubles exact_product(double a, double b) {
  const double product = a * b;
  return {product, fma(a, b, -product)};
}

// log(x) to about 65 bits, for a positive, finite x. With s = (m - 1) / (m + 1), log(m) is
// 2s + 2s^3/3 + ..., and only those two terms need the extra precision.
DETCHECK_INLINE TwoDoubles precise_log(double x) {
  constexpr TwoDoubles kTwoThirds = {0.6666666666666666, 3.700743415417188e-17};
  const Scaled<double> parts = split(x);
  const double f = parts.fraction - 1;
  const TwoDoubles divisor = exact_sum(2, f);
  const double s = f / divisor.high;
  const double s_low = fma(-s, divisor.low, fma(-s, divisor.high, f)) / divisor.high;

  const TwoDoubles square = exact_product(s, s);
  const double z = square.high;
  const TwoDoubles cube = exact_product(z, s);
  const TwoDoubles second = exact_product(cube.high, kTwoThirds.high);
  const double second_low =
      fma(fma(square.low, s, cube.low), kTwoThirds.high, fma(cube.high, kTwoThirds.low, second.low));
  const double rest =
      cube.high * z *
      polynomial(z, 0.3999999999999998, 0.285714285714438, 0.22222222217802776, 0.1818181884226041,
                 0.15384558546194316, 0.13336260166764974, 0.11675863103773974, 0.11981118796144544);

  const TwoDoubles whole = exact_product(parts.exponent, kLn2High<double>);
  const TwoDoubles with_first = exact_sum(whole.high, 2 * s);
  const TwoDoubles with_second = exact_sum(with_first.high, second.high);
  const double lows = fma(parts.exponent, kLn2Low<double>, whole.low) + with_first.low + with_second.low +
                      fma(2 * s_low, polynomial(z, 1.0, 1.0, 1.0), second_low);
  return exact_sum(with_second.high, lows + rest);
}

// x^y for a positive, finite x. A result that the type can hold exactly comes out exactly.
DETCHECK_INLINE double positive_pow(double x, double y) {
  const TwoDoubles logarithm = precise_log(x);
  const TwoDoubles exponent = exact_product(y, logarithm.high);
  const double tail = abs(exponent.high) < kExpLimit<double> ? fma(y, logarithm.low, exponent.low) : 0;
  const double head = clamp_exponent(exponent.high);
  const double n = round_small(head * kLog2E<double>);
  const TwoDoubles r = exact_sum(fma(n, -kLn2High<double>, head), fma(n, -kLn2Low<double>, tail));
  const TwoDoubles linear = exact_sum(1, r.high);
  const double rest = fma(r.high * r.high, exp_curve(r.high), fma(r.low, linear.high, linear.low));
  return scale(linear.high + rest, n);
}

DETCHECK_INLINE float positive_pow(float x, float y) {
  return static_cast<float>(exp(static_cast<double>(y) * log(static_cast<double>(x))));
}

// For a magnitude: true of Inf, and false of NaN.
template <class T>
DETCHECK_INLINE bool is_whole(T size) {
  constexpr auto kAllWhole = static_cast<T>(BitsOf<T>{1} << Format<T>::kFractionBits);
  const T capped = size > kAllWhole ? kAllWhole : size;
  return (capped + kAllWhole) - kAllWhole == capped;
}

// The special cases are C's. A square is the plain product, so that kernels may take that short cut.
template <class T>
DETCHECK_INLINE T pow(T x, T y) {
  const T base = abs(x);
  T result = positive_pow(base, y);
  const T at_zero = y < 0 ? infinity<T>() : T(0);
  const T at_infinity = y < 0 ? T(0) : infinity<T>();
  result = base == 0 ? at_zero : result;
  result = base == infinity<T>() ? at_infinity : result;
  result = base == 1 ? T(1) : result;

  const T if_whole = is_whole(abs(y) * T(0.5)) ? result : copy_sign(result, x);
  const T negative_base = base < infinity<T>() ? nan<T>() : result;
  const T if_fraction = x < 0 ? negative_base : result;
  result = is_whole(abs(y)) ? if_whole : if_fraction;

  result = either_is_nan(x, y) ? nan<T>() : result;
  result = y == 2 ? x * x : result;
  result = y == 0 ? T(1) : result;
  return x == 1 ? T(1) : result;
}

}  // namespace detcheck::math
