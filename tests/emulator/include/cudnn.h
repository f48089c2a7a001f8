#pragma once

// The part of cuDNN that the backend uses: NCHW convolutions without padding, which check their arguments.

#include <cuda_runtime.h>

#include <array>

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
enum cudnnStatus_t {
  CUDNN_STATUS_SUCCESS = 0,
  CUDNN_STATUS_BAD_PARAM = 2000,
  CUDNN_STATUS_NOT_SUPPORTED = 3000
};
enum cudnnDataType_t { CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE };
enum cudnnTensorFormat_t { CUDNN_TENSOR_NCHW };
enum cudnnConvolutionMode_t { CUDNN_CROSS_CORRELATION = 1 };
enum cudnnMathType_t { CUDNN_FMA_MATH = 3 };
enum cudnnDeterminism_t { CUDNN_NON_DETERMINISTIC, CUDNN_DETERMINISTIC };

struct cudnnContext {};
using cudnnHandle_t = cudnnContext*;

namespace detcheck::emulator {

struct DnnTensor {
  cudnnDataType_t type;
  std::array<int64_t, 4> shape;
};

struct DnnFilter : DnnTensor {};

struct DnnSettings {
  std::array<int64_t, 2> strides;
  std::array<int64_t, 2> dilations;
  int64_t groups;
};

struct DnnChoice {
  int algo;
  cudnnStatus_t status;
  cudnnDeterminism_t determinism;
};

constexpr size_t kDnnWorkspace = 64;

template <class Object>
cudnnStatus_t create(Object** object) {
  *object = new Object{};
  return CUDNN_STATUS_SUCCESS;
}

template <class Object>
cudnnStatus_t destroy(Object* object) {
  delete object;
  return CUDNN_STATUS_SUCCESS;
}

// The first is one that the caller must pass over.
inline cudnnStatus_t list_algorithms(cudnnHandle_t, const DnnTensor*, const DnnTensor*, const DnnSettings*,
                                     const DnnTensor*, int /*most*/, int* count, DnnChoice* choices) {
  choices[0] = {0, CUDNN_STATUS_NOT_SUPPORTED, CUDNN_DETERMINISTIC};
  choices[1] = {1, CUDNN_STATUS_SUCCESS, CUDNN_DETERMINISTIC};
  *count = 2;
  return CUDNN_STATUS_SUCCESS;
}

inline cudnnStatus_t measure_workspace(cudnnHandle_t, const DnnTensor*, const DnnTensor*, const DnnSettings*,
                                       const DnnTensor*, int /*algo*/, size_t* bytes) {
  *bytes = kDnnWorkspace;
  return CUDNN_STATUS_SUCCESS;
}

// The place of the filter among the three tensors tells the passes apart.
template <class First, class Second, class Result>
cudnnStatus_t convolve(cudnnHandle_t handle, const void* alpha, const First* first, const void* first_data,
                       const Second* second, const void* second_data, const DnnSettings* settings, int algo,
                       void* workspace, size_t bytes, const void* beta, const Result* result,
                       void* result_data);

}  // namespace detcheck::emulator

using cudnnTensorStruct = detcheck::emulator::DnnTensor;
using cudnnFilterStruct = detcheck::emulator::DnnFilter;
using cudnnConvolutionStruct = detcheck::emulator::DnnSettings;
using cudnnConvolutionFwdAlgoPerf_t = detcheck::emulator::DnnChoice;
using cudnnConvolutionBwdDataAlgoPerf_t = detcheck::emulator::DnnChoice;
using cudnnConvolutionBwdFilterAlgoPerf_t = detcheck::emulator::DnnChoice;

constexpr auto cudnnCreate = detcheck::emulator::create<cudnnContext>;
constexpr auto cudnnDestroy = detcheck::emulator::destroy<cudnnContext>;
constexpr auto cudnnCreateTensorDescriptor = detcheck::emulator::create<cudnnTensorStruct>;
constexpr auto cudnnDestroyTensorDescriptor = detcheck::emulator::destroy<cudnnTensorStruct>;
constexpr auto cudnnCreateFilterDescriptor = detcheck::emulator::create<cudnnFilterStruct>;
constexpr auto cudnnDestroyFilterDescriptor = detcheck::emulator::destroy<cudnnFilterStruct>;
constexpr auto cudnnCreateConvolutionDescriptor = detcheck::emulator::create<cudnnConvolutionStruct>;
constexpr auto cudnnDestroyConvolutionDescriptor = detcheck::emulator::destroy<cudnnConvolutionStruct>;

constexpr auto cudnnGetConvolutionForwardAlgorithm_v7 = detcheck::emulator::list_algorithms;
constexpr auto cudnnGetConvolutionBackwardDataAlgorithm_v7 = detcheck::emulator::list_algorithms;
constexpr auto cudnnGetConvolutionBackwardFilterAlgorithm_v7 = detcheck::emulator::list_algorithms;
constexpr auto cudnnGetConvolutionForwardWorkspaceSize = detcheck::emulator::measure_workspace;
constexpr auto cudnnGetConvolutionBackwardDataWorkspaceSize = detcheck::emulator::measure_workspace;
constexpr auto cudnnGetConvolutionBackwardFilterWorkspaceSize = detcheck::emulator::measure_workspace;
constexpr auto cudnnConvolutionForward =
    detcheck::emulator::convolve<cudnnTensorStruct, cudnnFilterStruct, cudnnTensorStruct>;
constexpr auto cudnnConvolutionBackwardData =
    detcheck::emulator::convolve<cudnnFilterStruct, cudnnTensorStruct, cudnnTensorStruct>;
constexpr auto cudnnConvolutionBackwardFilter =
    detcheck::emulator::convolve<cudnnTensorStruct, cudnnTensorStruct, cudnnFilterStruct>;

inline const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "CUDNN_STATUS_BAD_PARAM"; }
inline cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) { return CUDNN_STATUS_SUCCESS; }
inline cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionStruct*, cudnnMathType_t) {
  return CUDNN_STATUS_SUCCESS;
}

inline cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorStruct* tensor, cudnnTensorFormat_t,
                                                cudnnDataType_t type, int n, int c, int h, int w) {
  *tensor = {type, {n, c, h, w}};
  return n > 0 && c > 0 && h > 0 && w > 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

inline cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterStruct* filter, cudnnDataType_t type,
                                                cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return cudnnSetTensor4dDescriptor(filter, format, type, k, c, h, w);
}

inline cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionStruct* settings, int pad_h, int pad_w,
                                                     int u, int v, int dilation_h, int dilation_w,
                                                     cudnnConvolutionMode_t, cudnnDataType_t) {
  *settings = {{u, v}, {dilation_h, dilation_w}, 1};
  return pad_h == 0 && pad_w == 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

inline cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionStruct* settings, int groups) {
  settings->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming)
