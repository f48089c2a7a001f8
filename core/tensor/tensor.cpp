#include "core/tensor/tensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/math/convert.h"
#include "core/tensor/host_memory.h"

namespace detcheck {

int64_t element_count(std::span<const int64_t> shape) {
  constexpr size_t kMostAxes = 64;
  if (shape.size() > kMostAxes) {
    throw Error(fmt::format("a tensor can have at most {} axes, not {}", kMostAxes, shape.size()));
  }
  // Zeros are left out of the product, so that the strides of an empty tensor cannot overflow either.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    empty = empty || size == 0;
    if (size < 0 || __builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product)) {
      throw Error(fmt::format("no tensor can have the shape [{}]", fmt::join(shape, ",")));
    }
  }
  return empty ? 0 : product;
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const size_t lead = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = result[lead + axis];
    if (size == 1) {
      size = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != size) {
      return std::nullopt;
    }
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  Shape strides = strides_of(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

Shape coordinates_of(int64_t position, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return coordinates;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> storage)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), storage_(std::move(storage)) {}

Tensor Tensor::uninitialized(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape), nullptr);
  size_t bytes = 0;
  if (!__builtin_mul_overflow(tensor.size_, size_of(dtype), &bytes)) tensor.storage_ = allocate_host(bytes);
  if (!tensor.storage_) {
    throw Error(fmt::format("a {} tensor of shape {} does not fit in memory", name_of(dtype),
                            to_string(tensor.shape_)));
  }
  return tensor;
}

Tensor Tensor::from_doubles(DType dtype, Shape shape, std::span<const double> values) {
  const Tensor flat = uninitialized(DType::Float64, {std::ssize(values)});
  std::ranges::copy(values, flat.data<double>());
  return flat.reshaped(std::move(shape)).converted(dtype);
}

Tensor Tensor::from_integers(Shape shape, std::span<const int64_t> values) {
  const Tensor flat = uninitialized(DType::Int64, {std::ssize(values)});
  std::ranges::copy(values, flat.data<int64_t>());
  return flat.reshaped(std::move(shape));
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor result(dtype_, std::move(shape), storage_);
  if (result.size_ != size_) {
    throw Error(fmt::format("cannot reshape {} to {}", to_string(shape_), to_string(result.shape_)));
  }
  return result;
}

double Tensor::at(int64_t position) const {
  return visit_dtype(dtype_,
                     [&]<class T>(std::type_identity<T>) { return convert<double>(data<T>()[position]); });
}

std::vector<int64_t> Tensor::to_integers() const {
  const Tensor integers = converted(DType::Int64);
  return {integers.data<int64_t>(), integers.data<int64_t>() + size_};
}

Tensor Tensor::converted(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result = uninitialized(dtype, shape_);
  visit_dtype(dtype_, [&]<class From>(std::type_identity<From>) {
    visit_dtype(dtype, [&]<class To>(std::type_identity<To>) {
      for (int64_t i = 0; i < size_; ++i) result.data<To>()[i] = convert<To>(data<From>()[i]);
    });
  });
  return result;
}

}  // namespace detcheck
