#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/tensor/byte_source.h"
#include "core/tensor/tensor.h"

namespace detcheck {

// An element type of a binary tensor file.
struct StoredType {
  std::string_view safetensors_name;
  std::string_view numpy_name;  // Without its byte order.
  size_t size;
  DType dtype;  // Ours: the same type, or for other integers one that holds them.
  bool is_unsigned = false;
};

// "float32", "uint8".
std::string name_of(const StoredType& type);

std::optional<StoredType> safetensors_type(std::string_view name);
std::optional<StoredType> numpy_type(std::string_view name);

// Throws Error if the shape is impossible.
uint64_t stored_bytes(const StoredType& type, const Shape& shape);

// Reads little-endian, row-major elements into a host tensor of `type.dtype`.
Tensor read_elements(ByteSource& source, const StoredType& type, const Shape& shape);

}  // namespace detcheck
