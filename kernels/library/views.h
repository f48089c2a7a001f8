#pragma once

#include <dlpack/dlpack.h>

#include "core/backend/backend.h"

// A caller's memory as tensors.
namespace detcheck {

// It owns nothing, and has storage even if it is empty.
Tensor borrowed(DType dtype, Shape shape, const void* start);

class View {
 public:
  // Throws Misfit for a type that the kernels lack.
  explicit View(const DLTensor& tensor);

  bool is_on_host() const { return is_on_host_; }
  bool is_dense() const { return strides_.empty(); }
  // Its type, its shape and its start. The elements are its own only if it is dense.
  const Tensor& tensor() const { return tensor_; }

  // A copy, unless it is dense.
  Tensor dense(Backend& backend) const;
  // Unless the values are there already. Throws Misfit if they have another type or shape.
  void fill(Backend& backend, const Tensor& values) const;

 private:
  // From its lowest element to its highest.
  std::pair<Tensor, Layout> span() const;

  Tensor tensor_;
  Shape strides_;
  bool is_on_host_;
};

}  // namespace detcheck
