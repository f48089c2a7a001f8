#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/tensor/byte_source.h"
#include "core/tensor/tensor.h"

namespace detcheck {

// An 8-bit floating-point type. Checkpoints hold them; detcheck does not compute in them.
struct Float8Format {
  // Which bit patterns are no finite number.
  enum class Specials : uint8_t {
    Ieee,               // The highest exponent, for Inf and NaN.
    AllOnesIsNan,       // Whatever the sign. There is no Inf.
    NegativeZeroIsNan,  // There is no Inf.
  };

  int exponent_bits;  // With all 8 there is no sign and no zero.
  int bias;
  Specials specials;

  // By bit pattern. Each is exact.
  std::array<float, 256> values() const;
  // How many steps of this type lie between two of its values; 0 if either is NaN.
  int64_t ulps_between(double first, double second) const;
};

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
