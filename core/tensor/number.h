#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "core/tensor/tensor.h"

namespace detcheck {

// A number from a user's file. Whole ones stay apart, because a double cannot hold every int64.
using Number = std::variant<int64_t, double>;

// Writes one element of a host tensor, unless the dtype cannot hold the number: an integer or bool
// must hold it exactly, and a float may round it but not overflow.
[[nodiscard]] bool try_store(Number number, const Tensor& tensor, int64_t position);

// "1.5 does not fit int64".
std::string describe_misfit(Number number, DType dtype);

// Converts by the rule of try_store. Throws Error with the first element that does not fit.
Tensor converted_checked(const Tensor& tensor, DType dtype);

}  // namespace detcheck
