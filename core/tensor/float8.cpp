#include "core/tensor/float8.h"

#include <algorithm>
#include <cmath>

namespace detcheck {
namespace {

constexpr int kSign = 0x80;

float value_of(const Float8Format& format, int bits) {
  using Specials = Float8Format::Specials;
  if (format.exponent_bits == 8) return bits == 0xff ? NAN : std::ldexp(1.0F, bits - format.bias);
  const int mantissa_bits = 7 - format.exponent_bits;
  const int exponent = (bits & ~kSign) >> mantissa_bits;
  const int mantissa = bits & ((1 << mantissa_bits) - 1);
  const float sign = (bits & kSign) != 0 ? -1 : 1;
  if (format.specials == Specials::NegativeZeroIsNan && bits == kSign) return NAN;
  if (format.specials == Specials::AllOnesIsNan && (bits | kSign) == 0xff) return NAN;
  if (format.specials == Specials::Ieee && exponent == (1 << format.exponent_bits) - 1)
    return mantissa == 0 ? sign * INFINITY : NAN;
  const int significand = exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits);
  return sign *
         std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - format.bias - mantissa_bits);
}

}  // namespace

std::array<float, 256> Float8Format::values() const {
  std::array<float, 256> all{};
  for (int bits = 0; bits < std::ssize(all); ++bits) all[bits] = value_of(*this, bits);
  return all;
}

int64_t Float8Format::ulps_between(double first, double second) const {
  return std::ranges::count_if(values(), [&](float value) {
    const bool is_negative_zero = value == 0 && std::signbit(value);
    return !is_negative_zero && ((first < value && value <= second) || (second < value && value <= first));
  });
}

}  // namespace detcheck
