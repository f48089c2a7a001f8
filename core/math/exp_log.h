#pragma once

#include "core/math/ieee.h"

// The polynomials here and in the headers beside this one are weighted minimax fits.
namespace detcheck::math {

// ln 2 as the sum of two numbers.
template <class T>
constexpr T kLn2High = T(0.6931471805599453);
template <class T>
constexpr T kLn2Low = T((0.6931471805599453 - kLn2High<T>)+2.3190468138462996e-17);
template <class T>
constexpr T kLog2E = T(1.4426950408889634);

// (e^r - 1 - r) / r^2, for |r| up to ln 2 / 2.
DETCHECK_INLINE float exp_curve(float r) {
  return polynomial(r, 0.49999994F, 0.166665196F, 0.0416682363F, 0.00836881436F, 0.00138235081F);
}
DETCHECK_INLINE double exp_curve(double r) {
  return polynomial(r, 0.5000000000000011, 0.16666666666666433, 0.04166666666652688, 0.008333333333481996,
                    0.0013888888944384498, 0.0001984126953309705, 2.4801492389033204e-05,
                    2.7557562924096046e-06, 2.763048370692862e-07, 2.5007447620693833e-08);
}

// Beyond this, e^x is 0 or Inf.
template <class T>
constexpr T kExpLimit = kIsSingle<T> ? 110 : 760;

template <class T>
DETCHECK_INLINE T clamp_exponent(T x) {
  const T capped = kExpLimit<T> < x ? kExpLimit<T> : x;
  return -kExpLimit<T> > capped ? -kExpLimit<T> : capped;
}

// x * 2^n in two steps, so that the result may overflow or be denormal.
template <class T>
DETCHECK_INLINE T scale(T x, T n) {
  const T half = round_small(n * T(0.5));
  return x * power_of_two(half) * power_of_two(n - half);
}

template <class T>
struct Scaled {
  T fraction;  // From sqrt(1/2) to sqrt(2).
  T exponent;  // Of two.
};

template <class T>
DETCHECK_INLINE Scaled<T> exp_scaled(T x) {
  const T n = fma(x, kLog2E<T>, Format<T>::kRounder) - Format<T>::kRounder;
  const T r = fma(n, -kLn2Low<T>, fma(n, -kLn2High<T>, x));
  return {T(1) + fma(r * r, exp_curve(r), r), n};
}

template <class T>
DETCHECK_INLINE T exp(T x) {
  const Scaled<T> result = exp_scaled(clamp_exponent(x));
  return scale(result.fraction, result.exponent);
}

// The cheaper exp for an x whose result is known to be a normal number.
template <class T>
DETCHECK_INLINE T exp_in_range(T x) {
  const Scaled<T> result = exp_scaled(x);
  return result.fraction * power_of_two(result.exponent);
}

// For a positive, finite x.
template <class T>
DETCHECK_INLINE Scaled<T> split(T x) {
  using F = Format<T>;
  const bool denormal = x < F::kSmallestNormal;
  const BitsOf<T> lowest = bits_of(T(0.7071067811865476));
  const BitsOf<T> shifted = bits_of(x * (denormal ? T(0x1p54) : T(1))) + (bits_of(T(1)) - lowest);
  const T biased = bit_cast<T>(bits_of(F::kRounder) + (shifted >> F::kFractionBits)) - F::kRounder;
  const BitsOf<T> fraction = shifted & ((BitsOf<T>{1} << F::kFractionBits) - 1);
  return {bit_cast<T>(fraction + lowest), biased - (denormal ? T(F::kBias + 54) : T(F::kBias))};
}

// (2 atanh(s) / s - 2) / z, where z = s^2 is below 0.03.
DETCHECK_INLINE float log_curve(float z) { return polynomial(z, 0.666667759F, 0.399775773F, 0.298710644F); }
DETCHECK_INLINE double log_curve(double z) {
  return polynomial(z, 0.6666666666666735, 0.3999999999941046, 0.2857142874326766, 0.22222198485839303,
                    0.18183568792813137, 0.15313936909255743, 0.1479708817137416);
}

// log(x) + correction, where the correction is far smaller than 1.
template <class T>
DETCHECK_INLINE T log_plus(T x, T correction) {
  const Scaled<T> parts = split(x);
  const T f = parts.fraction - 1;
  const T s = f / (2 + f);
  const T z = s * s;
  const T half_square = T(0.5) * f * f;
  const T small = fma(s, fma(z, log_curve(z), half_square), fma(parts.exponent, kLn2Low<T>, correction));
  const T finite = fma(parts.exponent, kLn2High<T>, f - (half_square - small));
  const T if_positive = x < infinity<T>() ? finite : x;
  const T otherwise = x == 0 ? -infinity<T>() : nan<T>();
  return x > 0 ? if_positive : otherwise;
}

template <class T>
DETCHECK_INLINE T log(T x) {
  return log_plus(x, T(0));
}

template <class T>
DETCHECK_INLINE T log1p(T x) {
  const T sum = 1 + x;
  const T lost = x > 1 ? 1 - (sum - x) : x - (sum - 1);
  const T result = log_plus(sum, lost / sum);
  return sum == 1 ? x : result;
}

}  // namespace detcheck::math
