#include "kernels/cluster/cluster_backend.h"

#include <algorithm>

#include "kernels/common/product_sizes.h"

namespace detcheck {
namespace {

DType result_type(Fn fn, std::span<const Tensor> operands) {
  if (fn == Fn::Where) return operands[1].dtype();
  return fn >= Fn::Equal && fn <= Fn::Not ? DType::Bool : operands[0].dtype();
}

}  // namespace

void ClusterBackend::put_tensor(ByteWriter& out, const Tensor& tensor) {
  out.put(tensor.has_storage() ? handle_of(tensor).number : 0, tensor.dtype());
  out.put_numbers(tensor.shape());
}

Tensor ClusterBackend::new_tensor(DType dtype, Shape shape) {
  const std::shared_ptr<Handle> handle(new Handle{++cluster_->tensors_},
                                       [cluster = cluster_, backend = number_](Handle* gone) {
                                         for (const int rank : gone->ranks)
                                           cluster->order(rank, Order::Free, backend).put(gone->number);
                                         delete gone;
                                       });
  return {dtype, std::move(shape), std::reinterpret_pointer_cast<std::byte>(handle)};
}

void ClusterBackend::fetch(const Tensor& tensor) {
  if (!tensor.has_storage()) return;
  const Handle& handle = handle_of(tensor);
  if (std::ranges::count(handle.ranks, rank_) > 0) return;
  if (handle.on_host.has_storage()) {
    make(Order::Upload, tensor, {}).put_raw(handle.on_host.bytes(), tensor.byte_size());
    return;
  }
  const int owner = handle.ranks.front();
  ByteWriter& out = cluster_->order(owner, Order::Send, number_);
  put_tensor(out, tensor);
  out.put(rank_);
  make(Order::Receive, tensor, {}).put(owner);
}

ByteWriter& ClusterBackend::make(Order code, const Tensor& result, std::span<const Tensor> operands) {
  for (const Tensor& operand : operands) fetch(operand);
  ByteWriter& out = cluster_->order(rank_, code, number_);
  put_tensor(out, result);
  out.put(static_cast<uint32_t>(operands.size()));
  for (const Tensor& operand : operands) put_tensor(out, operand);
  handle_of(result).ranks.push_back(rank_);
  return out;
}

Tensor ClusterBackend::allocate(DType dtype, Shape shape) {
  Tensor result = new_tensor(dtype, std::move(shape));
  make(Order::Allocate, result, {});
  return result;
}

Tensor ClusterBackend::from_host(const Tensor& tensor) {
  Tensor result = new_tensor(tensor.dtype(), tensor.shape());
  handle_of(result).on_host = tensor;
  return result;
}

Tensor ClusterBackend::to_host(const Tensor& tensor) {
  Handle& handle = handle_of(tensor);
  if (!handle.on_host.has_storage()) {
    const Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape());
    const int owner = handle.ranks.front();
    put_tensor(cluster_->order(owner, Order::Download, number_), tensor);
    cluster_->queues_[owner].readers.emplace_back(
        [copy](ByteReader& in) { std::ranges::copy(in.take_raw(copy.byte_size()), copy.data<char>()); });
    cluster_->flush();
    handle.on_host = copy;
  }
  return handle.on_host.reshaped(tensor.shape());
}

Tensor ClusterBackend::map(Fn fn, std::span<const Tensor> operands, const Shape& shape) {
  Tensor result = new_tensor(result_type(fn, operands), shape);
  make(Order::Map, result, operands).put(fn);
  return result;
}

Tensor ClusterBackend::cast(const Tensor& tensor, DType dtype) {
  Tensor result = new_tensor(dtype, tensor.shape());
  make(Order::Cast, result, std::array{tensor});
  return result;
}

void ClusterBackend::copy(const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
                          const Shape& extent) {
  fetch(source);
  fetch(target);
  handle_of(target).on_host = {};
  ByteWriter& out = cluster_->order(rank_, Order::Copy, number_);
  put_tensor(out, source);
  put_tensor(out, target);
  for (const Layout* layout : {&from, &to}) {
    out.put(layout->offset);
    out.put_numbers(layout->strides);
  }
  out.put_numbers(extent);
}

Tensor ClusterBackend::matmul(const Product& product, const KernelChoice& kernel) {
  const ProductSizes sizes = sizes_of(product);
  Tensor result = new_tensor(product.left.dtype(), {sizes.batch, sizes.m, sizes.n});
  ByteWriter& out = make(Order::Matmul, result, std::array{product.left, product.right, product.bias});
  out.put(product.transpose_left, product.transpose_right);
  put_kernel(out, kernel);
  return result;
}

Tensor ClusterBackend::convolve(const Convolution& convolution, const KernelChoice& kernel) {
  Tensor result = new_tensor(convolution.wanted().dtype(), convolution.wanted().shape());
  ByteWriter& out = make(Order::Convolve, result,
                         std::array{convolution.images, convolution.weights, convolution.features});
  out.put_numbers(convolution.strides);
  out.put_numbers(convolution.dilations);
  put_kernel(out, kernel);
  return result;
}

Tensor ClusterBackend::top(const Tensor& tensor, int64_t count, bool largest) {
  Tensor result = new_tensor(DType::Int64, {tensor.shape()[0], count, tensor.shape()[2]});
  make(Order::Top, result, std::array{tensor}).put(largest);
  return result;
}

Tensor ClusterBackend::reduce(Combine combine, const Tensor& tensor, const KernelChoice& kernel) {
  Tensor result = new_tensor(tensor.dtype(), {tensor.shape()[0], tensor.shape()[2]});
  ByteWriter& out = make(Order::Reduce, result, std::array{tensor});
  out.put(combine);
  put_kernel(out, kernel);
  return result;
}

Tensor ClusterBackend::softmax(const Tensor& tensor, bool logarithm) {
  Tensor result = new_tensor(tensor.dtype(), tensor.shape());
  make(Order::Softmax, result, std::array{tensor}).put(logarithm);
  return result;
}

Tensor ClusterBackend::gather(const Tensor& tensor, const Tensor& rows) {
  Tensor result = new_tensor(tensor.dtype(), {tensor.shape()[0], rows.size(), tensor.shape()[2]});
  make(Order::Gather, result, std::array{tensor, rows});
  return result;
}

Tensor ClusterBackend::scatter(const Scatter& scatter, const KernelChoice& kernel) {
  Tensor result = new_tensor(scatter.base.dtype(), scatter.base.shape());
  ByteWriter& out = make(Order::Scatter, result, std::array{scatter.base, scatter.updates, scatter.rows});
  out.put(scatter.combine);
  put_kernel(out, kernel);
  return result;
}

Tensor ClusterBackend::draw(const Draw& draw, uint64_t key, DType dtype, const Shape& shape) {
  Tensor result = new_tensor(dtype, shape);
  make(Order::Draw, result, {}).put(draw.kind, draw.first, draw.second, key);
  return result;
}

Tensor ClusterBackend::draw_integers(int64_t low, int64_t high, uint64_t key, const Shape& shape) {
  Tensor result = new_tensor(DType::Int64, shape);
  make(Order::DrawIntegers, result, {}).put(low, high, key);
  return result;
}

Digest ClusterBackend::digest(const Tensor& tensor) {
  const std::shared_ptr<const Digest> result = digest_later(tensor);
  finish();
  return *result;
}

std::shared_ptr<const Digest> ClusterBackend::digest_later(const Tensor& tensor) {
  if (handle_of(tensor).ranks.empty()) fetch(tensor);
  const int owner = handle_of(tensor).ranks.front();
  put_tensor(cluster_->order(owner, Order::Digest, number_), tensor);
  auto result = std::make_shared<Digest>();
  cluster_->queues_[owner].readers.emplace_back([result](ByteReader& in) {
    *result = {in.take<uint64_t>(), in.take<int64_t>(), in.take<int64_t>()};
  });
  return result;
}

}  // namespace detcheck
