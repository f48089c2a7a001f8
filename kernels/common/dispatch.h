#pragma once

#include <string>
#include <type_traits>

#include "core/base/error.h"
#include "core/math/functors.h"
#include "core/tensor/dtype.h"

// From a dtype to the kernel that is compiled for it.
namespace detcheck {

// Bools are held as bytes: loops over bool do not vectorise.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

[[noreturn]] inline void refuse(const char* kernel, DType dtype) {
  throw Error(std::string("the ") + kernel + " kernel does not take " + std::string(name_of(dtype)));
}

// As visit_dtype, for the types that kernels compute in.
template <class Visitor>
decltype(auto) visit_float(const char* kernel, DType dtype, Visitor&& visitor) {
  if (dtype == DType::Float32) return visitor(std::type_identity<float>{});
  if (dtype == DType::Float64) return visitor(std::type_identity<double>{});
  refuse(kernel, dtype);
}

template <class Visitor>
decltype(auto) visit_number(const char* kernel, DType dtype, Visitor&& visitor) {
  if (dtype == DType::Int32) return visitor(std::type_identity<int32_t>{});
  if (dtype == DType::Int64) return visitor(std::type_identity<int64_t>{});
  return visit_float(kernel, dtype, visitor);
}

// For the types that the functor F takes.
template <class F, class Visitor>
decltype(auto) visit_domain(DType dtype, Visitor&& visitor) {
  using math::Domain;
  if constexpr (F::kDomain == Domain::Bools || F::kDomain == Domain::NumbersAndBools) {
    if (dtype == DType::Bool) return visitor(std::type_identity<uint8_t>{});
  }
  if constexpr (F::kDomain == Domain::Bools) {
    refuse("logical", dtype);
  } else if constexpr (F::kDomain == Domain::Floats) {
    return visit_float("elementwise", dtype, visitor);
  } else {
    return visit_number("elementwise", dtype, visitor);
  }
}

}  // namespace detcheck
