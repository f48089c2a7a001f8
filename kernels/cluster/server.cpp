#include "kernels/cluster/server.h"

#include <algorithm>

namespace detcheck {
namespace {

using Channel = Network::Channel;

Tensor take_form(ByteReader& in) {
  const auto dtype = in.take<DType>();
  return {dtype, take_shape(in), nullptr};
}

Tensor with_bytes(const Tensor& form, std::string_view bytes) {
  Tensor tensor = Tensor::uninitialized(form.dtype(), form.shape());
  if (bytes.size() != tensor.byte_size()) throw Error("a tensor arrived with the wrong size");
  std::ranges::copy(bytes, tensor.data<char>());
  return tensor;
}

Side take_side(ByteReader& in) {
  Side side{.device = std::string(in.take_text()), .isa = std::string(in.take_text())};
  if (const int threads = in.take<int>(); threads > 0) side.threads = threads;
  return side;
}

Layout take_layout(ByteReader& in) { return {in.take<int64_t>(), take_shape(in)}; }

}  // namespace

void Server::serve() {
  for (std::string orders; !(orders = network_->receive(0, Channel::Orders)).empty();) {
    network_->send(0, Channel::Answers, carry_out(orders));
  }
}

std::string Server::carry_out(std::string_view orders) {
  ByteWriter answers;
  for (ByteReader in(orders); !in.empty();) {
    const auto order = in.take_enum(Order::DrawIntegers);
    const auto number = in.take<uint32_t>();
    if (order == Order::Open) {
      backends_[number] = open_(take_side(in));
    } else {
      carry_out(order, *backends_.at(number), in, answers);
    }
  }
  return answers.bytes();
}

Tensor Server::take_tensor(ByteReader& in) const {
  const auto number = in.take<uint64_t>();
  const Tensor form = take_form(in);
  return number == 0 ? form : tensors_.at(number).reshaped(form.shape());
}

void Server::carry_out(Order order, Backend& backend, ByteReader& in, ByteWriter& answers) {
  if (order == Order::Free) {
    tensors_.erase(in.take<uint64_t>());
  } else if (order == Order::Digest) {
    const Digest digest = backend.digest(take_tensor(in));
    answers.put(digest.fingerprint, digest.nans, digest.infs);
  } else if (order == Order::Download) {
    const Tensor tensor = backend.to_host(take_tensor(in));
    answers.put_raw(tensor.bytes(), tensor.byte_size());
  } else if (order == Order::Send) {
    const Tensor tensor = backend.to_host(take_tensor(in));
    network_->send(in.take<int>(), Channel::Tensors, {tensor.data<char>(), tensor.byte_size()});
  } else if (order == Order::Copy) {
    const std::array tensors = {take_tensor(in), take_tensor(in)};
    const std::array layouts = {take_layout(in), take_layout(in)};
    backend.copy(tensors[0], layouts[0], tensors[1], layouts[1], take_shape(in));
  } else {
    const auto number = in.take<uint64_t>();
    const Tensor form = take_form(in);
    tensors_[number] = compute(order, backend, form, in);
  }
}

// Braces keep the fields in their order, which a call's arguments would not.
Tensor Server::compute(Order order, Backend& backend, const Tensor& form, ByteReader& in) {
  std::vector<Tensor> operands(in.take_count());
  for (Tensor& operand : operands) operand = take_tensor(in);
  switch (order) {
    case Order::Upload:
      return backend.from_host(with_bytes(form, in.take_raw(form.byte_size())));
    case Order::Receive:
      return backend.from_host(with_bytes(form, network_->receive(in.take<int>(), Channel::Tensors)));
    case Order::Map:
      return backend.map(in.take<Fn>(), operands, form.shape());
    case Order::Cast:
      return backend.cast(operands[0], form.dtype());
    case Order::Matmul: {
      const Product product{operands[0], operands[1], in.take<bool>(), in.take<bool>(), operands[2]};
      return backend.matmul(product, take_kernel(in));
    }
    case Order::Convolve: {
      const Convolution convolution{operands[0], operands[1], operands[2], take_shape(in), take_shape(in)};
      return backend.convolve(convolution, take_kernel(in));
    }
    case Order::Top:
      return backend.top(operands[0], form.shape()[1], in.take<bool>());
    case Order::Reduce: {
      const auto combine = in.take<Combine>();
      return backend.reduce(combine, operands[0], take_kernel(in));
    }
    case Order::Softmax:
      return backend.softmax(operands[0], in.take<bool>());
    case Order::Gather:
      return backend.gather(operands[0], operands[1]);
    case Order::Scatter: {
      const Scatter scatter{operands[0], operands[1], operands[2], in.take<Combine>()};
      return backend.scatter(scatter, take_kernel(in));
    }
    case Order::Draw: {
      const Draw draw{in.take<Draw::Kind>(), in.take<double>(), in.take<double>()};
      return backend.draw(draw, in.take<uint64_t>(), form.dtype(), form.shape());
    }
    case Order::DrawIntegers: {
      const std::array bounds = {in.take<int64_t>(), in.take<int64_t>()};
      return backend.draw_integers(bounds[0], bounds[1], in.take<uint64_t>(), form.shape());
    }
    default:
      return backend.allocate(form.dtype(), form.shape());
  }
}

}  // namespace detcheck
