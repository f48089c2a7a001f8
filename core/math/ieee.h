#pragma once

#include <cstdint>
#include <type_traits>

#include "core/math/half.h"

// Operations that every processor rounds alike. Nothing in core/math branches on a value or calls
// libm's approximations, so loops over it vectorise and give the same bits on any device.
namespace detcheck::math {

template <class T>
struct Format;

template <>
struct Format<float> {
  using Bits = uint32_t;
  static constexpr int kFractionBits = 23;
  static constexpr Bits kBias = 127;
  static constexpr Bits kInfinity = 0x7f800000;
  static constexpr Bits kNan = 0x7fc00000;
  static constexpr float kSmallestNormal = 0x1p-126F;
  // Adding this rounds a number to an integer, and leaves that integer in the sum's low bits.
  static constexpr float kRounder = 0x1.8p23F;
};

template <>
struct Format<double> {
  using Bits = uint64_t;
  static constexpr int kFractionBits = 52;
  static constexpr Bits kBias = 1023;
  static constexpr Bits kInfinity = 0x7ff0000000000000;
  static constexpr Bits kNan = 0x7ff8000000000000;
  static constexpr double kSmallestNormal = 0x1p-1022;
  static constexpr double kRounder = 0x1.8p52;
};

template <class T>
using BitsOf = typename Format<T>::Bits;

template <class T>
constexpr bool kIsSingle = std::is_same_v<T, float>;

template <class T>
DETCHECK_INLINE BitsOf<T> bits_of(T x) {
  return bit_cast<BitsOf<T>>(x);
}

template <class T>
DETCHECK_INLINE T infinity() {
  return bit_cast<T>(Format<T>::kInfinity);
}

template <class T>
DETCHECK_INLINE T nan() {
  return bit_cast<T>(Format<T>::kNan);
}

DETCHECK_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DETCHECK_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
DETCHECK_INLINE float sqrt(float x) { return __builtin_sqrtf(x); }
DETCHECK_INLINE double sqrt(double x) { return __builtin_sqrt(x); }
DETCHECK_INLINE float abs(float x) { return __builtin_fabsf(x); }
DETCHECK_INLINE double abs(double x) { return __builtin_fabs(x); }
DETCHECK_INLINE float floor(float x) { return __builtin_floorf(x); }
DETCHECK_INLINE double floor(double x) { return __builtin_floor(x); }
DETCHECK_INLINE float round(float x) { return __builtin_rintf(x); }
DETCHECK_INLINE double round(double x) { return __builtin_rint(x); }
DETCHECK_INLINE float copy_sign(float x, float sign) { return __builtin_copysignf(x, sign); }
DETCHECK_INLINE double copy_sign(double x, double sign) { return __builtin_copysign(x, sign); }

template <class T>
DETCHECK_INLINE bool is_nan(T x) {
  return __builtin_isnan(x);
}

template <class T>
DETCHECK_INLINE bool either_is_nan(T a, T b) {
#ifdef __CUDACC__
  return is_nan(a) || is_nan(b);
#else
  return __builtin_isunordered(a, b);
#endif
}

// Processors disagree on a NaN's sign and payload, so only one NaN is ever stored.
template <class T>
DETCHECK_INLINE T canonical(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return is_nan(x) ? nan<T>() : x;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return {(x.bits & 0x7fff) > 0x7c00 ? uint16_t{0x7e00} : x.bits};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {(x.bits & 0x7fff) > 0x7f80 ? uint16_t{0x7fc0} : x.bits};
  } else {
    return x;
  }
}

// The nearest integer, for |x| below 2^22 (float) or 2^51 (double).
template <class T>
DETCHECK_INLINE T round_small(T x) {
  return (x + Format<T>::kRounder) - Format<T>::kRounder;
}

// 2^n, for an integer n in the range of normal exponents.
template <class T>
DETCHECK_INLINE T power_of_two(T n) {
  return bit_cast<T>((bits_of(n + Format<T>::kRounder) + Format<T>::kBias) << Format<T>::kFractionBits);
}

// Horner's rule; the constant term comes first.
template <class T, class... Higher>
DETCHECK_INLINE T polynomial([[maybe_unused]] T x, T constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return constant;
  } else {
    return fma(polynomial(x, higher...), x, constant);
  }
}

}  // namespace detcheck::math
