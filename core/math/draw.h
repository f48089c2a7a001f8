#pragma once

#include <cstdint>

#include "core/math/exp_log.h"

// Counter-based draws. Elements come in groups of four, and a group depends only on the key and its
// number. All are made as doubles and rounded once, so the float types draw the same values as nearly
// as they can.
namespace detcheck::math {

constexpr int kDrawGroup = 4;

template <class T>
struct Group {
  T values[kDrawGroup];
};

// Philox 4x32-10 (Salmon and others, 2011).
DETCHECK_INLINE Group<uint32_t> random_words(uint64_t key, uint64_t group, uint32_t stream) {
  const auto low = [](uint64_t number) { return static_cast<uint32_t>(number); };
  const auto high = [](uint64_t number) { return static_cast<uint32_t>(number >> 32); };
  Group<uint32_t> words = {{low(group), high(group), stream, 0}};
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xd2511f53} * words.values[0];
    const uint64_t second = uint64_t{0xcd9e8d57} * words.values[2];
    words = {{high(second) ^ words.values[1] ^ (low(key) + round * 0x9e3779b9), low(second),
              high(first) ^ words.values[3] ^ (high(key) + round * 0xbb67ae85), low(first)}};
  }
  return words;
}

// In [0, 1), from a word of stream 0. Only float64 adds the low bits, from a word of stream 1.
DETCHECK_INLINE double unit_interval(uint32_t high, uint32_t low) {
  return bit_cast<double>(bits_of(1.0) | (uint64_t{high} << 20) | (low >> 12)) - 1;
}

// Not low + u * (high - low), whose difference can overflow.
DETCHECK_INLINE double between(double low, double high, double u) { return fma(u, high, (1 - u) * low); }

// sin(pi t), for |t| up to 1/2.
DETCHECK_INLINE double sin_pi(double t) {
  return t * polynomial(t * t, 3.141592653589793, -5.167712780049946, 2.550164039875995, -0.5992645292861377,
                        0.0821458861357931, -0.0073704271988136, 0.00046628557176160116,
                        -2.187094081069979e-05, 7.391430936241643e-07);
}

struct NormalPair {
  double first;
  double second;
};

// The Box-Muller transform of two numbers in [0, 1).
DETCHECK_INLINE NormalPair standard_normals(double u, double v) {
  const double radius = sqrt(-2 * log(1 - u));
  const double angle = 2 * v - 1;  // In units of pi.
  const double cosine = sin_pi(0.5 - abs(angle));
  const double sine = copy_sign(sin_pi(0.5 - abs(0.5 - abs(angle))), angle);
  return {radius * cosine, radius * sine};
}

// In [low, high), from a word of each stream.
DETCHECK_INLINE int64_t integer_between(int64_t low, int64_t high, uint32_t upper, uint32_t lower) {
  const __uint128_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const auto step = static_cast<uint64_t>((range * ((uint64_t{upper} << 32) | lower)) >> 64);
  return static_cast<int64_t>(static_cast<uint64_t>(low) + step);
}

}  // namespace detcheck::math
