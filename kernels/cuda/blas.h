#pragma once

#include <cublas_v2.h>

#include "core/backend/backend.h"
#include "kernels/cuda/gpu.h"

namespace detcheck::cuda {

// The native matrix product, on cuBLAS in its default mode, which does not use TF32.
class Blas {
 public:
  explicit Blas(Gpu& gpu);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Of floats, with no size of zero.
  Tensor matmul(const Product& product);

 private:
  Gpu* gpu_;
  cublasHandle_t handle_ = nullptr;
};

}  // namespace detcheck::cuda
