#include "kernels/cuda/gpu.h"

#include <fmt/format.h>

#include <limits>

#include "kernels/common/offer.h"

namespace detcheck::cuda {

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw Error(fmt::format("no usable NVIDIA GPU and driver were found: {}", cudaGetErrorString(status)));
  }
  if (ordinal >= count) {
    throw Error(fmt::format("there is no GPU {}: this machine shows {}, counted from 0", ordinal, count));
  }
  cudaDeviceProp properties = {};
  check(cudaGetDeviceProperties(&properties, ordinal), "to describe the GPU");
  name_ = properties.name;
  if (properties.major < 8) {
    throw Error(fmt::format("the {} has compute capability {}.{}, and the kernels need 8.0", name_,
                            properties.major, properties.minor));
  }
  stream_.multiprocessors = properties.multiProcessorCount;

  // Each step asks for the same sizes, so the pool keeps all that is freed.
  uint64_t kept = std::numeric_limits<uint64_t>::max();
  check(cudaSetDevice(ordinal), "to select the GPU");
  check(cudaDeviceGetDefaultMemPool(&pool_, ordinal), "to find the memory pool");
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept), "to set up the memory pool");
  check(cudaStreamCreateWithFlags(&stream_.handle, cudaStreamNonBlocking), "to create a stream");
}

Gpu::~Gpu() {
  if (owns_stream_) cudaStreamDestroy(stream_.handle);
}

void Gpu::borrow(cudaStream_t stream) {
  uint64_t kept = 0;
  check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept), "to set up the memory pool");
  if (std::exchange(owns_stream_, false)) cudaStreamDestroy(stream_.handle);
  stream_.handle = stream;
}

const Stream& Gpu::stream() const {
  check(cudaSetDevice(ordinal_), "to select the GPU");
  return stream_;
}

void Gpu::wait() const { check(cudaStreamSynchronize(stream().handle), "while kernels ran"); }

Tensor Gpu::allocate(DType dtype, Shape shape) {
  Tensor result = take_offer(offered_, dtype, shape);
  return result.has_storage() ? result : allocate_own(dtype, std::move(shape));
}

Tensor Gpu::allocate_own(DType dtype, Shape shape) {
  size_t bytes = 0;
  void* memory = nullptr;
  const cudaError_t status = __builtin_mul_overflow(element_count(shape), size_of(dtype), &bytes)
                                 ? cudaErrorMemoryAllocation
                                 : cudaMallocAsync(&memory, std::max<size_t>(bytes, 1), stream().handle);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    throw Error(
        fmt::format("the GPU is out of memory: a {} tensor of shape {} does not fit on the {}, which "
                    "has {} MiB free of {}; use a smaller batch",
                    name_of(dtype), to_string(shape), name_, free >> 20, total >> 20));
  }
  check(status, "to allocate memory");
  const auto release = [gpu = shared_from_this()](std::byte* start) {
    gpu->uploaded_.erase(start);
    cudaFreeAsync(start, gpu->stream_.handle);
  };
  return {dtype, std::move(shape), {static_cast<std::byte*>(memory), release}};
}

Tensor Gpu::zeros(DType dtype, Shape shape) {
  Tensor result = allocate_own(dtype, std::move(shape));
  check(cudaMemsetAsync(result.bytes(), 0, result.byte_size(), stream().handle), "to clear memory");
  return result;
}

Tensor Gpu::upload(const Tensor& tensor) {
  Tensor result = allocate_own(tensor.dtype(), tensor.shape());
  check(cudaMemcpyAsync(result.bytes(), tensor.bytes(), tensor.byte_size(), cudaMemcpyHostToDevice,
                        stream().handle),
        "to copy to the GPU");
  uploaded_[result.bytes()] = tensor;
  return result;
}

Tensor Gpu::download(const Tensor& tensor) {
  if (const auto kept = uploaded_.find(tensor.bytes()); kept != uploaded_.end()) {
    return kept->second.reshaped(tensor.shape());
  }
  Tensor result = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  check(cudaMemcpyAsync(result.bytes(), tensor.bytes(), tensor.byte_size(), cudaMemcpyDeviceToHost,
                        stream().handle),
        "to copy from the GPU");
  wait();
  return result;
}

}  // namespace detcheck::cuda
