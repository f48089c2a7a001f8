#pragma once

#include <memory>
#include <unordered_map>

#include "core/tensor/tensor.h"
#include "kernels/cuda/stream.h"

namespace detcheck::cuda {

// One card: its memory, and the one stream that all work is queued on. Its tensors keep it alive.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  // Throws Error, with the reason, if there is no such card or no driver.
  explicit Gpu(int ordinal);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  const std::string& name() const { return name_; }
  // Also makes this card the current one.
  const Stream& stream() const;
  void wait() const;
  // Before any work. Freed memory then goes back to the driver, for the stream's owner to use.
  void borrow(cudaStream_t stream);
  void offer(const Tensor& memory) { offered_ = memory; }

  Tensor allocate(DType dtype, Shape shape);
  Tensor zeros(DType dtype, Shape shape);
  Tensor upload(const Tensor& tensor);
  // Waits for the stream, unless the tensor was uploaded: its host copy is kept, so that ops can check
  // shapes and indices without stalling the card.
  Tensor download(const Tensor& tensor);

 private:
  Tensor allocate_own(DType dtype, Shape shape);

  int ordinal_;
  std::string name_;
  Stream stream_;
  bool owns_stream_ = true;
  cudaMemPool_t pool_ = nullptr;
  Tensor offered_;
  std::unordered_map<const std::byte*, Tensor> uploaded_;
};

// Empty for a tensor without storage.
template <class T>
Span<T> span_of(const Tensor& tensor) {
  if (!tensor.has_storage()) return {};
  return {tensor.data<T>(), static_cast<int64_t>(tensor.byte_size() / sizeof(T))};
}

}  // namespace detcheck::cuda
