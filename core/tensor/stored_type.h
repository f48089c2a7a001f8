#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/tensor/byte_source.h"
#include "core/tensor/float8.h"
#include "core/tensor/tensor.h"

namespace detcheck {

// An element type of a binary tensor file.
struct StoredType {
  std::string_view name;  // "float32", "uint8".
  std::string_view safetensors_name;
  std::string_view numpy_name;  // Without its byte order.
  size_t size;
  DType dtype;  // Ours: the same type, one that holds its values, or that of a complex number's two parts.
  bool is_unsigned = false;
  bool is_complex = false;
  std::optional<Float8Format> float8;

  // The others can only be compared.
  bool fits_a_model() const { return !is_complex && !float8; }
};

std::optional<StoredType> stored_type_named(std::string_view name);
std::optional<StoredType> safetensors_type(std::string_view name);
std::optional<StoredType> numpy_type(std::string_view name);

// Throws Error if the shape is impossible.
uint64_t stored_bytes(const StoredType& type, const Shape& shape);

// Reads little-endian, row-major elements into a host tensor of `type.dtype`. The real and imaginary parts of
// complex ones get a last axis.
Tensor read_elements(ByteSource& source, const StoredType& type, const Shape& shape);

}  // namespace detcheck
