#pragma once

#include <cstdint>

#include "core/math/portable.h"

namespace detcheck {

template <class To, class From>
DETCHECK_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

// The 16-bit types only store: arithmetic is done in float32 and rounded once. The conversions use
// no conversion instruction, because some of those flush denormals.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

DETCHECK_INLINE float widen(BFloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }

DETCHECK_INLINE float widen(Float16 x) {
  const uint32_t sign = (uint32_t{x.bits} & 0x8000U) << 16;
  const uint32_t magnitude = uint32_t{x.bits} & 0x7fffU;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U);
  const auto denormal = bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return bit_cast<float>(sign | (magnitude < 0x400U ? denormal : normal));
}

DETCHECK_INLINE BFloat16 to_bfloat16(float x) {
  const auto bits = bit_cast<uint32_t>(x);
  const uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  return {static_cast<uint16_t>((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded)};
}

DETCHECK_INLINE Float16 to_float16(float x) {
  const auto bits = bit_cast<uint32_t>(x);
  const uint32_t magnitude = bits & 0x7fffffffU;
  // Adding 0.5 leaves a denormal's units in the low bits, rounded to even.
  const uint32_t denormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  const uint32_t normal = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  const uint32_t in_range = magnitude < 0x38800000U ? denormal : normal;
  const uint32_t rounded = ((bits >> 16) & 0x8000U) | (magnitude >= 0x47800000U ? 0x7c00U : in_range);
  return {static_cast<uint16_t>(magnitude > 0x7f800000U ? 0x7e00U : rounded)};
}

// Narrows by rounding to odd, so that a second rounding to 16 bits equals a single one.
DETCHECK_INLINE float narrow_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  const double back = nearest;
  const bool inexact = back < x || back > x;
  const bool grew = x < 0 ? back < x : back > x;
  return bit_cast<float>((bit_cast<uint32_t>(nearest) - (grew ? 1U : 0U)) | (inexact ? 1U : 0U));
}

DETCHECK_INLINE Float16 to_float16(double x) { return to_float16(narrow_to_odd(x)); }
DETCHECK_INLINE BFloat16 to_bfloat16(double x) { return to_bfloat16(narrow_to_odd(x)); }

}  // namespace detcheck
