#pragma once

#include "kernels/cluster/cluster.h"

namespace detcheck {

// Turns each kernel into an order for the current worker's rank. Its tensors' storage is only a handle.
class ClusterBackend : public Backend {
 public:
  ClusterBackend(Cluster& cluster, uint32_t number, Description own)
      : cluster_(&cluster), number_(number), description_(std::move(own)) {
    description_.is_queued = true;
  }

  Description describe() const override { return description_; }
  void use_worker(int worker) override { rank_ = worker % cluster_->size(); }

  Tensor allocate(DType dtype, Shape shape) override;
  Tensor from_host(const Tensor& tensor) override;
  Tensor to_host(const Tensor& tensor) override;
  Tensor map(Fn fn, std::span<const Tensor> operands, const Shape& shape) override;
  Tensor cast(const Tensor& tensor, DType dtype) override;
  void copy(const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
            const Shape& extent) override;
  Tensor matmul(const Product& product, const KernelChoice& kernel) override;
  Tensor convolve(const Convolution& convolution, const KernelChoice& kernel) override;
  Tensor top(const Tensor& tensor, int64_t count, bool largest) override;
  Tensor reduce(Combine combine, const Tensor& tensor, const KernelChoice& kernel) override;
  Tensor softmax(const Tensor& tensor, bool logarithm) override;
  Tensor gather(const Tensor& tensor, const Tensor& rows) override;
  Tensor scatter(const Scatter& scatter, const KernelChoice& kernel) override;
  Tensor draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) override;
  Tensor draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) override;
  Digest digest(const Tensor& tensor) override;
  std::shared_ptr<const Digest> digest_later(const Tensor& tensor) override;
  void finish() override { cluster_->flush(); }

 private:
  struct Handle {
    uint64_t number = 0;
    std::vector<int> ranks;  // Those that hold it.
    Tensor on_host;          // If it came from there, or has been read.
  };

  static Handle& handle_of(const Tensor& tensor) { return *tensor.data<Handle>(); }
  static void put_tensor(ByteWriter& out, const Tensor& tensor);

  Tensor new_tensor(DType dtype, Shape shape);
  // Brings it to the current rank.
  void fetch(const Tensor& tensor);
  // Begins an order that gives `result` on the current rank; its own fields follow.
  ByteWriter& make(Order code, const Tensor& result, std::span<const Tensor> operands);

  Cluster* cluster_;
  uint32_t number_;
  Description description_;
  int rank_ = 0;
};

}  // namespace detcheck
