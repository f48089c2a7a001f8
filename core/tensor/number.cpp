#include "core/tensor/number.h"

#include <fmt/format.h>

#include <cmath>

#include "core/base/error.h"
#include "core/math/convert.h"

namespace detcheck {
namespace {

// From here on a double may be the rounding of another integer.
constexpr double kFirstInexact = 0x1p53;

template <class To, class From>
bool store(From value, To& element) {
  element = convert<To>(value);
  if constexpr (!std::is_integral_v<To>) {
    return std::isfinite(convert<double>(element)) || !std::isfinite(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<From>) {
    return static_cast<int64_t>(element) == value;
  } else {
    return static_cast<double>(element) == value && std::abs(value) < kFirstInexact;
  }
}

Number number_at(const Tensor& tensor, int64_t position) {
  if (tensor.dtype() == DType::Int64) return tensor.data<int64_t>()[position];
  if (is_float(tensor.dtype())) return tensor.at(position);
  return static_cast<int64_t>(tensor.at(position));
}

}  // namespace

bool try_store(Number number, const Tensor& tensor, int64_t position) {
  return visit_dtype(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    return std::visit([&](auto value) { return store(value, tensor.data<T>()[position]); }, number);
  });
}

std::string describe_misfit(Number number, DType dtype) {
  return std::visit([&](auto value) { return fmt::format("{} does not fit {}", value, name_of(dtype)); },
                    number);
}

Tensor converted_checked(const Tensor& tensor, DType dtype) {
  if (dtype == tensor.dtype()) return tensor;
  Tensor result = Tensor::uninitialized(dtype, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Number number = number_at(tensor, i);
    if (!try_store(number, result, i)) {
      throw Error(fmt::format("element {}: {}", to_string(coordinates_of(i, tensor.shape())),
                              describe_misfit(number, dtype)));
    }
  }
  return result;
}

}  // namespace detcheck
