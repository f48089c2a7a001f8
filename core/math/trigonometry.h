#pragma once

#include "core/math/ieee.h"

// All work in float64. A float32 result is rounded from that.
namespace detcheck::math {

// Pi / 2 as the sum of two numbers.
constexpr double kQuarterTurnHigh = 1.5707963267948966;
constexpr double kQuarterTurnLow = 6.123233995736766e-17;

// A number of quarter turns, and a rest of at most an eighth of a turn either way.
struct Angle {
  uint64_t quarters;
  double rest;
  double rest_low;
};

// 64 bits of 2 / pi, from the bit that is `skipped - 64` places after the point.
DETCHECK_INLINE uint64_t bits_of_two_over_pi(uint64_t skipped) {
  constexpr uint64_t kWords[] = {
      0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
      0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41,
      0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7,
      0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
  const uint64_t word = skipped / 64;
  const uint64_t shift = skipped % 64;
  return (kWords[word] << shift) | (kWords[word + 1] >> 1 >> (63 - shift));
}

// Payne and Hanek's reduction of an x that is not negative. Of x * 2 / pi only the fraction and the two
// bits above it matter, and those come from a window of 192 bits of 2 / pi, however large x is.
DETCHECK_INLINE Angle reduced(double x) {
  const bool is_small = x < kQuarterTurnHigh / 2;
  const uint64_t bits = bits_of(is_small ? 1.0 : abs(x));
  const uint64_t digits = (bits & ((uint64_t{1} << 52) - 1)) | (uint64_t{1} << 52);
  const uint64_t skipped = (bits >> 52) - 1013;
  const __uint128_t low = static_cast<__uint128_t>(digits) * bits_of_two_over_pi(skipped + 128);
  const __uint128_t turns = (static_cast<__uint128_t>(digits * bits_of_two_over_pi(skipped)) << 64) +
                            static_cast<__uint128_t>(digits) * bits_of_two_over_pi(skipped + 64) +
                            (low >> 64);

  // Read as signed, the fraction is the distance from the nearest quarter turn.
  const auto upper = static_cast<int64_t>(turns >> 62);
  const auto lower = static_cast<uint64_t>(turns << 2);
  const double first = static_cast<double>(upper >> 11) * 0x1p-53;
  const double second =
      static_cast<double>(((upper & 0x7ff) << 42) | static_cast<int64_t>(lower >> 22)) * 0x1p-106;
  const double third = static_cast<double>(lower & 0x3fffff) * 0x1p-128;
  const double part = first + second;
  const double part_low = ((first - part) + second) + third;
  const double rest = part * kQuarterTurnHigh;
  const double rest_low =
      fma(part, kQuarterTurnHigh, -rest) + fma(part, kQuarterTurnLow, part_low * kQuarterTurnHigh);
  const uint64_t quarters = static_cast<uint64_t>(turns >> 126) + (upper < 0 ? 1 : 0);
  return {is_small ? 0 : quarters, is_small ? x : rest, is_small ? 0.0 : rest_low};
}

// sin(x + added_quarters * pi / 2), by the Taylor series of sine and cosine.
DETCHECK_INLINE double turned_sine(double x, uint64_t added_quarters) {
  const Angle angle = reduced(x);
  const double r = angle.rest;
  const double z = r * r;
  const double odd_terms = polynomial(z, -1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800,
                                      1.0 / 6227020800, -1.0 / 1307674368000, 1.0 / 355687428096000);
  const double even_terms = polynomial(z, -0.5, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800,
                                       1.0 / 479001600, -1.0 / 87178291200, 1.0 / 20922789888000);
  const double sine = r + fma(r * z, odd_terms, angle.rest_low * fma(z, -0.5, 1.0));
  const double cosine = 1 + fma(z, even_terms, -r * angle.rest_low);
  const uint64_t quarters = angle.quarters + added_quarters;
  const double size = (quarters & 1) != 0 ? cosine : sine;
  const double result = (quarters & 2) != 0 ? -size : size;
  return x < infinity<double>() ? result : nan<double>();
}

template <class T>
DETCHECK_INLINE T sin(T x) {
  return static_cast<T>(turned_sine(abs(x), 0)) * copy_sign(T(1), x);
}

template <class T>
DETCHECK_INLINE T cos(T x) {
  return static_cast<T>(turned_sine(abs(x), 1));
}

// (asin(x) / x - 1) / z, where z = x^2 is up to 1/4.
DETCHECK_INLINE double asin_curve(double z) {
  return polynomial(z, 0.16666666666666669, 0.07499999999998433, 0.04464285714635543, 0.030381944138531247,
                    0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
                    0.01032281435018578, 0.005457506718640358, 0.01740087944269402, -0.014851887071247204,
                    0.028757851367421566);
}

template <class T>
DETCHECK_INLINE T acos(T narrow) {
  const double x = narrow;
  // Towards 1 and -1 it is twice the arcsine of half the chord.
  const bool is_central = abs(x) <= 0.5;
  const double z = is_central ? x * x : (1 - abs(x)) / 2;
  const double sine = is_central ? x : sqrt(z);
  const double excess = sine * z * asin_curve(z);
  const double central = kQuarterTurnHigh - (sine + (excess - kQuarterTurnLow));
  const double outer = x < 0 ? 2 * central : 2 * (sine + excess);
  return static_cast<T>(is_central ? central : outer);
}

}  // namespace detcheck::math
