#pragma once

#include <limits>

#include "core/backend/backend.h"
#include "core/math/convert.h"
#include "core/math/functors.h"

// What each Combine means, on every device.
namespace detcheck {

template <Combine How, class T>
DETCHECK_INLINE T combined(T a, T b) {
  if constexpr (How == Combine::Replace) {
    return b;
  } else if constexpr (kIsHalf<T>) {
    return convert<T>(combined<How>(widen(a), widen(b)));
  } else {
    constexpr Fn kFn = How == Combine::Add   ? Fn::Add
                       : How == Combine::Mul ? Fn::Mul
                       : How == Combine::Min ? Fn::Min
                                             : Fn::Max;
    return math::Functor<kFn>::apply(a, b);
  }
}

// What Add, Min or Max can be combined with, and change no bit.
template <Combine How, class T>
DETCHECK_INLINE constexpr T neutral() {
  using Limits = std::numeric_limits<T>;
  if (How == Combine::Min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  if (How == Combine::Max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  return -T(0);
}

}  // namespace detcheck
