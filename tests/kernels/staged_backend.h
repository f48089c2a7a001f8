#pragma once

#include <algorithm>

#include "core/backend/backend.h"

namespace detcheck {

// A GPU's kernels on tensors in host memory, so that one test serves every backend.
class StagedBackend : public Backend {
 public:
  explicit StagedBackend(std::shared_ptr<Backend> gpu) : gpu_(std::move(gpu)) {}

  Description describe() const override { return gpu_->describe(); }
  Tensor allocate(DType dtype, Shape shape) override {
    return Tensor::uninitialized(dtype, std::move(shape));
  }
  Tensor from_host(const Tensor& tensor) override { return tensor; }
  Tensor to_host(const Tensor& tensor) override { return tensor; }

  Tensor map(Fn fn, std::span<const Tensor> operands, const Shape& shape) override {
    std::vector<Tensor> staged;
    for (const Tensor& operand : operands) staged.push_back(up(operand));
    return down(gpu_->map(fn, staged, shape));
  }
  Tensor cast(const Tensor& tensor, DType dtype) override { return down(gpu_->cast(up(tensor), dtype)); }
  void copy(const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
            const Shape& extent) override {
    const Tensor staged = gpu_->allocate(target.dtype(), target.shape());
    gpu_->copy(up(target), {0, {1}}, staged, {0, {1}}, {target.size()});
    gpu_->copy(up(source), from, staged, to, extent);
    std::copy_n(down(staged).bytes(), target.byte_size(), target.bytes());
  }
  Tensor matmul(const Product& p, const KernelChoice& kernel) override {
    return down(
        gpu_->matmul({up(p.left), up(p.right), p.transpose_left, p.transpose_right, up(p.bias)}, kernel));
  }
  Tensor convolve(const Convolution& c, const KernelChoice& kernel) override {
    return down(
        gpu_->convolve({up(c.images), up(c.weights), up(c.features), c.strides, c.dilations}, kernel));
  }
  Tensor top(const Tensor& tensor, int64_t count, bool largest) override {
    return down(gpu_->top(up(tensor), count, largest));
  }
  Tensor reduce(Combine combine, const Tensor& tensor, const KernelChoice& kernel) override {
    return down(gpu_->reduce(combine, up(tensor), kernel));
  }
  Tensor softmax(const Tensor& tensor, bool logarithm) override {
    return down(gpu_->softmax(up(tensor), logarithm));
  }
  Tensor gather(const Tensor& tensor, const Tensor& rows) override {
    return down(gpu_->gather(up(tensor), up(rows)));
  }
  Tensor scatter(const Scatter& s, const KernelChoice& kernel) override {
    return down(gpu_->scatter({up(s.base), up(s.updates), up(s.rows), s.combine}, kernel));
  }
  Tensor draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) override {
    return down(gpu_->draw(draw, key, dtype, shape));
  }
  Tensor draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) override {
    return down(gpu_->draw_integers(low, high, key, shape));
  }
  Digest digest(const Tensor& tensor) override { return gpu_->digest(up(tensor)); }

 private:
  Tensor up(const Tensor& tensor) { return tensor.has_storage() ? gpu_->from_host(tensor) : tensor; }
  Tensor down(const Tensor& tensor) { return gpu_->to_host(tensor); }

  std::shared_ptr<Backend> gpu_;
};

}  // namespace detcheck
