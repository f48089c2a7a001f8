#pragma once

#include "core/tensor/tensor.h"

namespace detcheck {

struct ElementGap {
  Shape element;
  double first = 0;
  double second = 0;
  int64_t ulps = 0;
};

// How far apart two tensors of one type and shape are. All NaNs count as one value; 0 and -0 differ.
struct Difference {
  int64_t differing = 0;
  int64_t total = 0;
  DType dtype = DType::Float32;
  Shape worst;  // The coordinates of the widest gap, where the values are:
  double first = 0;
  double second = 0;
  int64_t ulps = 0;  // The representable values from one to the other; 0 if either is NaN.
  // Item k counts the elements that are from 2^k to 2^(k+1) - 1 ulps apart. The rest of those that differ are
  // zeros of two signs, or a NaN and a number.
  std::vector<int64_t> histogram;
  std::vector<ElementGap> widest;  // The first few, by their gaps.

  // The widest gap, over the larger of its two values.
  double relative() const;
};

// Both are in host memory.
Difference difference_of(const Tensor& first, const Tensor& second);

}  // namespace detcheck
