#pragma once

#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {

template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
  int64_t batch_stride;  // 0 if one matrix serves the whole batch.

  const T* at(int64_t batch, int64_t row, int64_t column) const {
    return data + batch * batch_stride + row * row_stride + column * column_stride;
  }
  Matrix transposed() const { return {data, column_stride, row_stride, batch_stride}; }
};

// A product with no size of zero: results [batch, m, n] = left [m, k] times right [k, n], plus the bias.
template <class T>
struct Matrices {
  int64_t batch;
  int64_t m;
  int64_t k;
  int64_t n;
  Matrix<T> left;
  Matrix<T> right;
  const T* bias;  // May be null.
  T* results;
};

// Both are defined for float and double.
template <class T>
void multiply_reference(Machine& machine, const Matrices<T>& matrices);
template <class T>
void multiply_with_blas(Machine& machine, const Matrices<T>& matrices);

}  // namespace detcheck::cpu
