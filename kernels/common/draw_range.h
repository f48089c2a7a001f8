#pragma once

#include "core/backend/backend.h"
#include "core/math/convert.h"
#include "core/math/ieee.h"

namespace detcheck {

// Rounds drawn values to T, without carrying a uniform one up to its limit.
template <class T>
class DrawRange {
 public:
  explicit DrawRange(const Draw& draw) {
    if (draw.kind != Draw::Kind::Uniform) return;
    lowest_ = draw.first;
    highest_ = greatest_below(draw.second);
  }

  DETCHECK_INLINE T rounded(double value) const {
    const double capped = highest_ < value ? highest_ : value;
    return math::canonical(convert<T>(lowest_ > capped ? lowest_ : capped));
  }

 private:
  static double greatest_below(double limit) {
    using Bits =
        std::conditional_t<sizeof(T) == 2, uint16_t, std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
    const auto nearest = convert<double>(convert<T>(limit));
    if (nearest < limit) return nearest;
    const auto bits = bit_cast<Bits>(convert<T>(nearest == 0 ? -0.0 : nearest));
    return convert<double>(bit_cast<T>(static_cast<Bits>(nearest > 0 ? bits - 1 : bits + 1)));
  }

  double lowest_ = -math::infinity<double>();
  double highest_ = math::infinity<double>();
};

}  // namespace detcheck
