#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/tensor/dtype.h"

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

// A dense row-major array. Copies share their storage, and only the code that allocated a tensor
// writes to it, so keeping a tensor is enough to keep its value.
class Tensor {
 public:
  Tensor() = default;
  // Without storage, it stands for a type and shape alone.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> storage);

  // These three are in host memory.
  static Tensor uninitialized(DType dtype, Shape shape);
  static Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values);
  static Tensor from_integers(Shape shape, std::span<const int64_t> values);

  bool has_storage() const { return storage_ != nullptr; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return static_cast<int64_t>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  std::byte* bytes() const { return storage_.get(); }
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(storage_.get());
  }

  // The same elements under another shape of the same size.
  Tensor reshaped(Shape shape) const;
  // Gives up the storage and keeps the type and shape.
  void release() { storage_.reset(); }

  // Plain loops on host memory, for small tensors and reports; backends have the fast ones.
  double at(int64_t position) const;
  std::vector<int64_t> to_integers() const;
  Tensor converted(DType dtype) const;

 private:
  DType dtype_ = DType::Float32;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> storage_;
};

}  // namespace detcheck
