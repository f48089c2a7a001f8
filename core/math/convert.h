#pragma once

#include <type_traits>

#include "core/math/half.h"

namespace detcheck {

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// One element in another type. A float becomes an integer by truncating and saturating, and NaN
// becomes 0, because the hardware's own answers differ between processors.
template <class To, class From>
DETCHECK_INLINE To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(widen(x));
  } else if constexpr (kIsHalf<To>) {
    using Wide = std::conditional_t<std::is_same_v<From, float>, float, double>;
    if constexpr (std::is_same_v<To, Float16>) {
      return to_float16(static_cast<Wide>(x));
    } else {
      return to_bfloat16(static_cast<Wide>(x));
    }
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr auto kMax = static_cast<To>(~std::make_unsigned_t<To>{0} >> 1);
    constexpr From kLimit = -static_cast<From>(-kMax - 1);
    if (x >= kLimit) return kMax;
    if (x > -kLimit) return static_cast<To>(x);
    return x < 0 ? -kMax - 1 : 0;
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace detcheck
