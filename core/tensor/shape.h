#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace detcheck {

using Shape = std::vector<int64_t>;

// The product of the sizes. Throws Error if one is negative or the product overflows.
int64_t element_count(std::span<const int64_t> shape);

// Row-major strides, in elements.
Shape strides_of(const Shape& shape);

// NumPy's broadcasting; nothing if the shapes do not fit.
std::optional<Shape> broadcast(const Shape& a, const Shape& b);

// Strides that read a tensor of shape `from` as its broadcast to `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);

// The coordinates of the element at a row-major position.
Shape coordinates_of(int64_t position, const Shape& shape);

// "[2,3]".
std::string to_string(const Shape& shape);

}  // namespace detcheck
