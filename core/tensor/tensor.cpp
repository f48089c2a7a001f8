#include "core/tensor/tensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/math/convert.h"
#include "core/tensor/host_memory.h"

namespace detcheck {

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
