#pragma once

#include "core/backend/backend.h"
#include "kernels/cuda/gpu.h"

// The reference kernels, one source file for each family. Backend documents what they compute.
namespace detcheck::cuda {

Tensor map(Gpu& gpu, Fn fn, std::span<const Tensor> operands, const Shape& shape);
Tensor cast(Gpu& gpu, const Tensor& tensor, DType dtype);
void copy(Gpu& gpu, const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
          const Shape& extent);
Tensor gather(Gpu& gpu, const Tensor& tensor, const Tensor& rows);
Tensor matmul(Gpu& gpu, const Product& product);
// Adds `bias` to each row, in place.
void add_bias(Gpu& gpu, const Tensor& result, const Tensor& bias);
Tensor convolve(Gpu& gpu, const Convolution& convolution);
// The gradient of the weights over each run of places, as [1, runs, weights].
Tensor sum_runs_of_weights(Gpu& gpu, const Convolution& convolution, int64_t run_length);
Tensor top(Gpu& gpu, const Tensor& tensor, int64_t count, bool largest);
Tensor reduce(Gpu& gpu, Combine combine, const Tensor& tensor);
Tensor softmax(Gpu& gpu, const Tensor& tensor, bool logarithm);
Tensor draw(Gpu& gpu, const Draw& draw, uint64_t key, DType dtype, const Shape& shape);
Tensor draw_integers(Gpu& gpu, int64_t low, int64_t high, uint64_t key, const Shape& shape);

}  // namespace detcheck::cuda
