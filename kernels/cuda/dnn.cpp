#include "kernels/cuda/dnn.h"

#ifdef DETCHECK_HAS_CUDNN
#include <cudnn.h>

#include <array>
#include <limits>

#include "kernels/common/convolution.h"

namespace detcheck::cuda {
namespace {

void check_dnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(std::string("cuDNN failed: ") + cudnnGetErrorString(status));
}

template <class Object>
std::shared_ptr<Object> created(cudnnStatus_t (*create)(Object**), cudnnStatus_t (*destroy)(Object*)) {
  Object* object = nullptr;
  check_dnn(create(&object));
  return {object, destroy};
}

int size_at(const Shape& shape, size_t axis) { return static_cast<int>(shape[axis]); }

cudnnDataType_t type_of(const Tensor& tensor) {
  return tensor.dtype() == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

auto described(const Tensor& tensor) {
  auto descriptor = created(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const Shape& shape = tensor.shape();
  check_dnn(cudnnSetTensor4dDescriptor(descriptor.get(), CUDNN_TENSOR_NCHW, type_of(tensor),
                                       size_at(shape, 0), size_at(shape, 1), size_at(shape, 2),
                                       size_at(shape, 3)));
  return descriptor;
}

auto described_filter(const Tensor& weights) {
  auto descriptor = created(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  const Shape& shape = weights.shape();
  check_dnn(cudnnSetFilter4dDescriptor(descriptor.get(), type_of(weights), CUDNN_TENSOR_NCHW,
                                       size_at(shape, 0), size_at(shape, 1), size_at(shape, 2),
                                       size_at(shape, 3)));
  return descriptor;
}

auto described(const Convolution& convolution) {
  auto descriptor = created(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  check_dnn(cudnnSetConvolution2dDescriptor(
      descriptor.get(), 0, 0, size_at(convolution.strides, 0), size_at(convolution.strides, 1),
      size_at(convolution.dilations, 0), size_at(convolution.dilations, 1), CUDNN_CROSS_CORRELATION,
      type_of(convolution.weights)));
  check_dnn(cudnnSetConvolutionGroupCount(descriptor.get(), static_cast<int>(sizes_of(convolution).groups)));
  check_dnn(cudnnSetConvolutionMathType(descriptor.get(), CUDNN_FMA_MATH));
  return descriptor;
}

// cuDNN's three functions for one pass. They take their operands in the same order.
template <class Choice, auto ListAlgorithms, auto MeasureWorkspace, auto Compute>
struct Pass {
  Gpu& gpu;
  cudnnHandle_t handle;
  const Convolution& convolution;

  template <class First, class Second, class Result>
  std::optional<Tensor> run(First* first, const Tensor& first_data, Second* second, const Tensor& second_data,
                            Result* result) const {
    const auto settings = described(convolution);
    std::array<Choice, 16> choices{};
    int count = 0;
    check_dnn(ListAlgorithms(handle, first, second, settings.get(), result, static_cast<int>(choices.size()),
                             &count, choices.data()));
    // Only the gradient of the weights is declared to have a free order.
    const bool may_vary = !convolution.weights.has_storage();
    for (const Choice& choice : std::span(choices).first(count)) {
      size_t bytes = 0;
      if (choice.status != CUDNN_STATUS_SUCCESS || !(may_vary || choice.determinism == CUDNN_DETERMINISTIC) ||
          MeasureWorkspace(handle, first, second, settings.get(), result, choice.algo, &bytes) !=
              CUDNN_STATUS_SUCCESS) {
        continue;
      }
      const Tensor workspace = gpu.allocate(DType::Bool, {static_cast<int64_t>(bytes)});
      const DType dtype = first_data.dtype();
      const Tensor one = Tensor::from_doubles(dtype, {}, std::array{1.0});
      const Tensor zero = Tensor::from_doubles(dtype, {}, std::array{0.0});
      Tensor computed = gpu.allocate(dtype, convolution.wanted().shape());
      check_dnn(Compute(handle, one.bytes(), first, first_data.bytes(), second, second_data.bytes(),
                        settings.get(), choice.algo, workspace.bytes(), bytes, zero.bytes(), result,
                        computed.bytes()));
      return computed;
    }
    return std::nullopt;
  }
};

using FeaturePass = Pass<cudnnConvolutionFwdAlgoPerf_t, cudnnGetConvolutionForwardAlgorithm_v7,
                         cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionForward>;
using ImagePass = Pass<cudnnConvolutionBwdDataAlgoPerf_t, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                       cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBackwardData>;
using WeightPass = Pass<cudnnConvolutionBwdFilterAlgoPerf_t, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                        cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnConvolutionBackwardFilter>;

}  // namespace

std::optional<Tensor> Dnn::convolve(Gpu& gpu, const Convolution& convolution) {
  const auto& [images, weights, features, strides, dilations] = convolution;
  if (std::max({images.size(), weights.size(), features.size()}) > std::numeric_limits<int>::max()) {
    return std::nullopt;
  }
  const Stream& stream = gpu.stream();
  if (!handle_) {
    handle_ = created(cudnnCreate, cudnnDestroy);
    check_dnn(cudnnSetStream(handle_.get(), stream.handle));
  }
  const auto x = described(images);
  const auto w = described_filter(weights);
  const auto y = described(features);
  if (!images.has_storage()) {
    return ImagePass{gpu, handle_.get(), convolution}.run(w.get(), weights, y.get(), features, x.get());
  }
  if (!weights.has_storage()) {
    return WeightPass{gpu, handle_.get(), convolution}.run(x.get(), images, y.get(), features, w.get());
  }
  return FeaturePass{gpu, handle_.get(), convolution}.run(x.get(), images, w.get(), weights, y.get());
}

}  // namespace detcheck::cuda

#else

std::optional<detcheck::Tensor> detcheck::cuda::Dnn::convolve(Gpu& /*gpu*/,
                                                              const Convolution& /*convolution*/) {
  return std::nullopt;
}

#endif
