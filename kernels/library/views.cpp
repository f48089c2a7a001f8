#include "kernels/library/views.h"

#include <fmt/format.h>

#include <array>

#include "core/ops/support.h"

namespace detcheck {
namespace {

constexpr uint8_t kBoolCode = 6;  // DLPack names it from version 0.8.

DType dtype_of(DLDataType type) {
  // By DType.
  constexpr std::array<uint8_t, 7> kCodes = {kDLFloat, kDLFloat, kDLFloat, kDLBfloat,
                                             kDLInt,   kDLInt,   kBoolCode};
  for (size_t i = 0; i < kCodes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (type.code == kCodes[i] && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  throw Misfit(fmt::format("the kernels have no type of code {} with {} bits", type.code, type.bits));
}

bool is_row_major(const DLTensor& tensor) {
  int64_t dense = 1;
  for (int axis = tensor.ndim; axis-- > 0; dense *= tensor.shape[axis]) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != dense) return false;
  }
  return true;
}

}  // namespace

Tensor borrowed(DType dtype, Shape shape, const void* start) {
  static const std::max_align_t kNothing{};
  const void* storage = element_count(shape) == 0 ? &kNothing : start;
  return {dtype,
          std::move(shape),
          {std::shared_ptr<void>(), static_cast<std::byte*>(const_cast<void*>(storage))}};
}

View::View(const DLTensor& tensor)
    : tensor_(
          borrowed(dtype_of(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim},
                   tensor.data != nullptr ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr)),
      is_on_host_(tensor.device.device_type == kDLCPU || tensor.device.device_type == kDLCUDAHost) {
  if (tensor.strides != nullptr && tensor_.size() > 0 && !is_row_major(tensor)) {
    strides_.assign(tensor.strides, tensor.strides + tensor.ndim);
  }
}

std::pair<Tensor, Layout> View::span() const {
  Layout layout{0, is_dense() ? strides_of(tensor_.shape()) : strides_};
  int64_t length = 1;
  for (size_t axis = 0; axis < layout.strides.size(); ++axis) {
    const int64_t reach = (tensor_.shape()[axis] - 1) * layout.strides[axis];
    length += std::abs(reach);
    layout.offset -= std::min<int64_t>(reach, 0);
  }
  return {borrowed(tensor_.dtype(), {length}, tensor_.bytes() - layout.offset * size_of(tensor_.dtype())),
          std::move(layout)};
}

Tensor View::dense(Backend& backend) const {
  if (is_dense()) return tensor_;
  const auto [elements, layout] = span();
  return window(backend, elements, layout, tensor_.shape());
}

void View::fill(Backend& backend, const Tensor& values) const {
  if (values.dtype() != tensor_.dtype() || values.shape() != tensor_.shape()) {
    throw Misfit(fmt::format("a result is {}{}, but its place is {}{}", name_of(values.dtype()),
                             to_string(values.shape()), name_of(tensor_.dtype()),
                             to_string(tensor_.shape())));
  }
  if (values.size() == 0 || (is_dense() && values.bytes() == tensor_.bytes())) return;
  const auto [elements, layout] = span();
  backend.copy(values, {0, strides_of(values.shape())}, elements, layout, values.shape());
}

}  // namespace detcheck
