// The windows are copied out as a matrix, which the reference product then multiplies.

#include "kernels/common/convolution.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/kernels.h"

namespace detcheck::cuda {

struct Sweep {
  int64_t size;
  int64_t taps;
  int64_t windows;
  int64_t stride;
  int64_t dilation;

  // The window that has this tap on this element, or -1.
  __device__ __forceinline__ int64_t window_at(int64_t element, int64_t tap) const {
    const int64_t start = element - tap * dilation;
    return start >= 0 && start % stride == 0 && start / stride < windows ? start / stride : -1;
  }
};

// A thread owns an element of the images, and adds its terms tap after tap.
template <class T>
__global__ void fold_windows(Span<const T> terms, int64_t batch, int64_t channels, Sweep down, Sweep across,
                             Span<T> images) {
  for (int64_t i = thread_number(); i < images.size; i += thread_count()) {
    const int64_t plane = i / across.size / down.size;
    T sum = 0;
    for (int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
      const int64_t y = down.window_at(i / across.size % down.size, tap / across.taps);
      const int64_t x = across.window_at(i % across.size, tap % across.taps);
      const int64_t row = plane % channels * down.taps * across.taps + tap;
      if (y >= 0 && x >= 0)
        sum += terms[((row * batch + plane / channels) * down.windows + y) * across.windows + x];
    }
    images[i] = math::canonical(sum);
  }
}

namespace {

Tensor copied(Gpu& gpu, const Tensor& source, const Layout& from, const Shape& shape) {
  Tensor result = gpu.allocate(source.dtype(), shape);
  copy(gpu, source, from, result, {0, strides_of(shape)}, shape);
  return result;
}

// [groups, taps, places]
Tensor window_matrices(Gpu& gpu, const Convolution& convolution, const ConvolutionSizes& sizes) {
  const Shape steps = strides_of(convolution.images.shape());
  const Shape& kernel = convolution.weights.shape();
  const Shape& out = convolution.features.shape();
  const Shape strides = {steps[1], convolution.dilations[0] * steps[2], convolution.dilations[1],
                         steps[0], convolution.strides[0] * steps[2],   convolution.strides[1]};
  return copied(gpu, convolution.images, {0, strides},
                {sizes.groups * sizes.channels, kernel[2], kernel[3], out[0], out[2], out[3]})
      .reshaped({sizes.groups, sizes.taps, sizes.places});
}

Tensor with_front_axes_swapped(Gpu& gpu, const Tensor& tensor, int64_t first, int64_t second, int64_t rest) {
  return copied(gpu, tensor, {0, {rest, second * rest, 1}}, {second, first, rest});
}

// [groups, filters, places]
Tensor feature_matrices(Gpu& gpu, const Convolution& convolution, const ConvolutionSizes& sizes) {
  const Shape& out = convolution.features.shape();
  return with_front_axes_swapped(gpu, convolution.features, out[0], out[1], sizes.area)
      .reshaped({sizes.groups, sizes.filters, sizes.places});
}

Tensor columns_of(Gpu& gpu, const Tensor& matrices, int64_t first, int64_t most) {
  const Shape& shape = matrices.shape();
  if (most >= shape[2]) return matrices;
  return copied(gpu, matrices, {first, strides_of(shape)},
                {shape[0], shape[1], std::min(most, shape[2] - first)});
}

Tensor folded(Gpu& gpu, const Convolution& convolution, const Tensor& terms) {
  const Shape& shape = convolution.images.shape();
  const auto sweep = [&](size_t axis) {
    return Sweep{shape[2 + axis], convolution.weights.shape()[2 + axis],
                 convolution.features.shape()[2 + axis], convolution.strides[axis],
                 convolution.dilations[axis]};
  };
  Tensor result = gpu.allocate(terms.dtype(), shape);
  visit_float("convolution", result.dtype(), [&]<class T>(std::type_identity<T>) {
    gpu.stream().launch(fold_windows<T>, thread_each(result.size()), span_of<const T>(terms), shape[0],
                        shape[1], sweep(0), sweep(1), span_of<T>(result));
  });
  return result;
}

}  // namespace

Tensor sum_runs_of_weights(Gpu& gpu, const Convolution& convolution, int64_t run_length) {
  const ConvolutionSizes sizes = sizes_of(convolution);
  const Tensor features = feature_matrices(gpu, convolution, sizes);
  const Tensor windows = window_matrices(gpu, convolution, sizes);
  const int64_t count = convolution.weights.size();
  Tensor result = gpu.allocate(windows.dtype(), {1, divide_up(sizes.places, run_length), count});
  for (int64_t run = 0; run < result.shape()[1]; ++run) {
    const Tensor sums = matmul(gpu, {.left = columns_of(gpu, features, run * run_length, run_length),
                                     .right = columns_of(gpu, windows, run * run_length, run_length),
                                     .transpose_right = true});
    copy(gpu, sums, {0, {1}}, result, {run * count, {1}}, {count});
  }
  return result;
}

Tensor convolve(Gpu& gpu, const Convolution& convolution) {
  const ConvolutionSizes sizes = sizes_of(convolution);
  const Shape& shape = convolution.wanted().shape();
  if (!convolution.weights.has_storage())
    return sum_runs_of_weights(gpu, convolution, sizes.places).reshaped(shape);
  const Tensor weights = convolution.weights.reshaped({sizes.groups, sizes.filters, sizes.taps});
  if (!convolution.images.has_storage()) {
    return folded(gpu, convolution, matmul(gpu, {weights, feature_matrices(gpu, convolution, sizes), true}));
  }
  const Tensor sums = matmul(gpu, {weights, window_matrices(gpu, convolution, sizes)});
  return with_front_axes_swapped(gpu, sums, shape[1], shape[0], sizes.area).reshaped(shape);
}

}  // namespace detcheck::cuda
