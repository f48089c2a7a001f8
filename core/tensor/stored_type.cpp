#include "core/tensor/stored_type.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"

namespace detcheck {
namespace {

constexpr auto kStoredTypes = std::to_array<StoredType>({
    {"F32", "f4", 4, DType::Float32},
    {"F64", "f8", 8, DType::Float64},
    {"F16", "f2", 2, DType::Float16},
    {"BF16", "", 2, DType::BFloat16},
    {"BOOL", "b1", 1, DType::Bool},
    {"I8", "i1", 1, DType::Int32},
    {"I16", "i2", 2, DType::Int32},
    {"I32", "i4", 4, DType::Int32},
    {"I64", "i8", 8, DType::Int64},
    {"U8", "u1", 1, DType::Int32, true},
    {"U16", "u2", 2, DType::Int32, true},
    {"U32", "u4", 4, DType::Int64, true},
    {"U64", "u8", 8, DType::Int64, true},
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

std::string name_of(const StoredType& type) {
  if (!is_integer(type.dtype)) return std::string(name_of(type.dtype));
  return fmt::format("{}int{}", type.is_unsigned ? "u" : "", 8 * type.size);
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
  Tensor tensor = Tensor::uninitialized(type.dtype, shape);
  std::byte* const data = tensor.bytes();
  source.read(data, bytes);

  if (is_integer(type.dtype)) widen_integers(tensor, type);
  if (type.dtype == DType::Bool) {
    std::replace_if(
        data, data + bytes, [](std::byte flag) { return flag != std::byte{0}; }, std::byte{1});
  }
  return tensor;
}

}  // namespace detcheck
