#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "core/math/half.h"

namespace detcheck {

enum class DType : uint8_t { Float32, Float64, Float16, BFloat16, Int32, Int64, Bool };

constexpr std::array<std::string_view, 7> kDTypeNames = {"float32", "float64", "float16", "bfloat16",
                                                         "int32",   "int64",   "bool"};

constexpr std::string_view name_of(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }

constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    if (kDTypeNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool is_float(DType dtype) { return dtype <= DType::BFloat16; }
constexpr bool is_integer(DType dtype) { return dtype == DType::Int32 || dtype == DType::Int64; }

// Calls `visitor` with a std::type_identity of the dtype's element type.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::Float32:
      return visitor(std::type_identity<float>{});
    case DType::Float64:
      return visitor(std::type_identity<double>{});
    case DType::Float16:
      return visitor(std::type_identity<Float16>{});
    case DType::BFloat16:
      return visitor(std::type_identity<BFloat16>{});
    case DType::Int32:
      return visitor(std::type_identity<int32_t>{});
    case DType::Int64:
      return visitor(std::type_identity<int64_t>{});
    case DType::Bool:
      break;
  }
  return visitor(std::type_identity<bool>{});
}

constexpr size_t size_of(DType dtype) {
  return visit_dtype(dtype, []<class T>(std::type_identity<T>) { return sizeof(T); });
}

}  // namespace detcheck
