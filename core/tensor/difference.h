#pragma once

#include "core/tensor/tensor.h"

namespace detcheck {

// How far apart two tensors of one type and shape are. All NaNs count as one value; 0 and -0 differ.
struct Difference {
  int64_t differing = 0;
  int64_t total = 0;
  DType dtype = DType::Float32;
  Shape worst;  // The coordinates of the widest gap, where the values are:
  double first = 0;
  double second = 0;
  int64_t ulps = 0;  // The representable values from one to the other; 0 if either is NaN.

  // The widest gap, over the larger of its two values.
  double relative() const;
};

// Both are in host memory.
Difference difference_of(const Tensor& first, const Tensor& second);

}  // namespace detcheck
