#pragma once

#include <memory>
#include <optional>

#include "core/backend/backend.h"
#include "kernels/cuda/gpu.h"

struct cudnnContext;  // NOLINT(readability-identifier-naming): the name is NVIDIA's.

namespace detcheck::cuda {

// The native convolution, on cuDNN without TF32.
class Dnn {
 public:
  // Nothing if the build has no cuDNN, or if cuDNN has no algorithm for this convolution.
  std::optional<Tensor> convolve(Gpu& gpu, const Convolution& convolution);

 private:
  std::shared_ptr<cudnnContext> handle_;
};

}  // namespace detcheck::cuda
