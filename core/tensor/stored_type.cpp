#include "core/tensor/stored_type.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/error.h"

namespace detcheck {
namespace {

using Specials = Float8Format::Specials;

constexpr int kSign = 0x80;

float value_of(const Float8Format& format, int bits) {
  if (format.exponent_bits == 8) return bits == 0xff ? NAN : std::ldexp(1.0F, bits - format.bias);
  const int mantissa_bits = 7 - format.exponent_bits;
  const int exponent = (bits & ~kSign) >> mantissa_bits;
  const int mantissa = bits & ((1 << mantissa_bits) - 1);
  const float sign = (bits & kSign) != 0 ? -1 : 1;
  if (format.specials == Specials::NegativeZeroIsNan && bits == kSign) return NAN;
  if (format.specials == Specials::AllOnesIsNan && (bits | kSign) == 0xff) return NAN;
  if (format.specials == Specials::Ieee && exponent == (1 << format.exponent_bits) - 1)
    return mantissa == 0 ? sign * INFINITY : NAN;
  const int significand = exponent == 0 ? mantissa : mantissa + (1 << mantissa_bits);
  return sign *
         std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - format.bias - mantissa_bits);
}

constexpr StoredType float8(std::string_view name, std::string_view safetensors_name, Float8Format format,
                            std::string_view numpy_name = "") {
  return {name, safetensors_name, numpy_name, 1, DType::Float32, false, false, format};
}

constexpr auto kStoredTypes = std::to_array<StoredType>({
    {"float32", "F32", "f4", 4, DType::Float32},
    {"float64", "F64", "f8", 8, DType::Float64},
    {"float16", "F16", "f2", 2, DType::Float16},
    {"bfloat16", "BF16", "", 2, DType::BFloat16},
    {"bool", "BOOL", "b1", 1, DType::Bool},
    {"int8", "I8", "i1", 1, DType::Int32},
    {"int16", "I16", "i2", 2, DType::Int32},
    {"int32", "I32", "i4", 4, DType::Int32},
    {"int64", "I64", "i8", 8, DType::Int64},
    {"uint8", "U8", "u1", 1, DType::Int32, true},
    {"uint16", "U16", "u2", 2, DType::Int32, true},
    {"uint32", "U32", "u4", 4, DType::Int64, true},
    {"uint64", "U64", "u8", 8, DType::Int64, true},
    {"complex32", "", "", 4, DType::Float16, false, true},
    {"complex64", "C64", "c8", 8, DType::Float32, false, true},
    {"complex128", "", "c16", 16, DType::Float64, false, true},
    // NumPy saves the other types of ml_dtypes as plain bytes, without a name.
    float8("float8_e5m2", "F8_E5M2", {5, 15, Specials::Ieee}, "f1"),
    float8("float8_e5m2fnuz", "F8_E5M2FNUZ", {5, 16, Specials::NegativeZeroIsNan}),
    float8("float8_e4m3fn", "F8_E4M3", {4, 7, Specials::AllOnesIsNan}),
    float8("float8_e4m3fnuz", "F8_E4M3FNUZ", {4, 8, Specials::NegativeZeroIsNan}),
    float8("float8_e4m3b11fnuz", "", {4, 11, Specials::NegativeZeroIsNan}),
    float8("float8_e8m0fnu", "F8_E8M0", {8, 127, Specials::AllOnesIsNan}),
});

std::optional<StoredType> find_type(std::string_view name, std::string_view StoredType::*spelling) {
  const auto* found = std::ranges::find(kStoredTypes, name, spelling);
  if (name.empty() || found == kStoredTypes.end()) return std::nullopt;
  return *found;
}

// The narrow elements lie at the tensor's start, so going backwards overwrites none that is unread.
template <class Narrow, class Wide>
void widen_in_place(const Tensor& tensor) {
  for (int64_t i = tensor.size(); i-- > 0;) {
    Narrow narrow{};
    std::memcpy(&narrow, tensor.bytes() + i * sizeof(Narrow), sizeof(Narrow));
    tensor.data<Wide>()[i] = Wide{narrow};
  }
}

void widen_float8(const Tensor& tensor, const Float8Format& format) {
  const std::array<float, 256> values = format.values();
  for (int64_t i = tensor.size(); i-- > 0;)
    tensor.data<float>()[i] = values[std::to_integer<size_t>(tensor.bytes()[i])];
}

void require_within_int64(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.data<int64_t>()[i] < 0) {
      throw Error(fmt::format("element {}: {} does not fit int64",
                              to_string(coordinates_of(i, tensor.shape())), tensor.data<uint64_t>()[i]));
    }
  }
}

void widen_integers(const Tensor& tensor, const StoredType& type) {
  if (type.size == 1) {
    (type.is_unsigned ? widen_in_place<uint8_t, int32_t> : widen_in_place<int8_t, int32_t>)(tensor);
  } else if (type.size == 2) {
    (type.is_unsigned ? widen_in_place<uint16_t, int32_t> : widen_in_place<int16_t, int32_t>)(tensor);
  } else if (type.is_unsigned) {
    (type.size == 4 ? widen_in_place<uint32_t, int64_t> : require_within_int64)(tensor);
  }
}

}  // namespace

std::array<float, 256> Float8Format::values() const {
  std::array<float, 256> all{};
  for (int bits = 0; bits < std::ssize(all); ++bits) all[bits] = value_of(*this, bits);
  return all;
}

int64_t Float8Format::ulps_between(double first, double second) const {
  return std::ranges::count_if(values(), [&](float value) {
    const bool is_negative_zero = value == 0 && std::signbit(value);
    return !is_negative_zero && ((first < value && value <= second) || (second < value && value <= first));
  });
}

std::optional<StoredType> stored_type_named(std::string_view name) {
  return find_type(name, &StoredType::name);
}

std::optional<StoredType> safetensors_type(std::string_view name) {
  return find_type(name, &StoredType::safetensors_name);
}

std::optional<StoredType> numpy_type(std::string_view name) {
  return find_type(name, &StoredType::numpy_name);
}

uint64_t stored_bytes(const StoredType& type, const Shape& shape) {
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(element_count(shape), type.size, &bytes)) {
    throw Error(fmt::format("no tensor can have the shape {}", to_string(shape)));
  }
  return bytes;
}

Tensor read_elements(ByteSource& source, const StoredType& type, const Shape& shape) {
  const uint64_t bytes = stored_bytes(type, shape);
  source.require(bytes, fmt::format("a tensor of shape {}", to_string(shape)));
  Shape with_parts = shape;
  if (type.is_complex) with_parts.push_back(2);
  Tensor tensor = Tensor::uninitialized(type.dtype, with_parts);
  std::byte* const data = tensor.bytes();
  source.read(data, bytes);

  if (is_integer(type.dtype)) widen_integers(tensor, type);
  if (type.float8) widen_float8(tensor, *type.float8);
  if (type.dtype == DType::Bool) {
    std::replace_if(
        data, data + bytes, [](std::byte flag) { return flag != std::byte{0}; }, std::byte{1});
  }
  return tensor;
}

}  // namespace detcheck
