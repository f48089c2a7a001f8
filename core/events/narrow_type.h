#pragma once

#include <optional>
#include <string_view>

#include "core/events/event.h"

namespace detcheck {

// A floating-point type whose range training can reach the ends of.
struct NarrowType {
  std::string_view name;
  double largest = 0;
  double least = 0;  // Above 0.
};

inline std::optional<NarrowType> narrow_type_of(const TensorUse& tensor) {
  if (tensor.dtype == DType::Float16) return NarrowType{"float16", 65504, 0x1p-24};
  switch (tensor.other_type) {
    case OtherType::Float8E4M3Fn:
      return NarrowType{"float8_e4m3fn", 448, 0x1p-9};
    case OtherType::Float8E4M3Fnuz:
      return NarrowType{"float8_e4m3fnuz", 240, 0x1p-10};
    case OtherType::Float8E5M2:
      return NarrowType{"float8_e5m2", 57344, 0x1p-16};
    case OtherType::Float8E5M2Fnuz:
      return NarrowType{"float8_e5m2fnuz", 57344, 0x1p-17};
    default:
      return std::nullopt;
  }
}

}  // namespace detcheck
