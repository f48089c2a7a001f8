#pragma once

#include <array>
#include <cstdint>

namespace detcheck {

// An 8-bit floating-point type. Checkpoints hold them; detcheck does not compute in them.
struct Float8Format {
  // Which bit patterns are no finite number.
  enum class Specials : uint8_t {
    Ieee,               // The highest exponent, for Inf and NaN.
    AllOnesIsNan,       // Whatever the sign. There is no Inf.
    NegativeZeroIsNan,  // There is no Inf.
  };

  int exponent_bits;  // With all 8 there is no sign and no zero.
  int bias;
  Specials specials;

  // By bit pattern. Each is exact.
  std::array<float, 256> values() const;
  // How many steps of this type lie between two of its values; 0 if either is NaN.
  int64_t ulps_between(double first, double second) const;
};

}  // namespace detcheck
