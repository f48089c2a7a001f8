#pragma once

#include "core/math/portable.h"

namespace detcheck {

// The order of Backend::top, in which NaN is above every number and the two zeros are level.
template <class T>
DETCHECK_INLINE bool outranks(T a, T b, bool largest) {
  const T higher = largest ? a : b;
  const T lower = largest ? b : a;
  // NOLINTNEXTLINE(misc-redundant-expression): it is false for NaN.
  return !(higher <= lower) & (lower == lower);
}

}  // namespace detcheck
