#pragma once

#include <cstdint>
#include <string>

#include "core/backend/backend.h"
#include "core/base/bytes.h"

// What rank 0 asks of a rank. Each order is its code, a backend's number, and then the fields that
// cluster_backend.cpp writes and server.cpp reads. A tensor is a number, 0 for none, with a type and a shape.
namespace detcheck {

// Messages between the ranks of a job. Those from one rank to another on one channel keep their order.
class Network {
 public:
  enum class Channel : uint8_t { Orders, Answers, Tensors };

  virtual ~Network() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  // It does not wait for the receiver.
  virtual void send(int to, Channel channel, std::string message) = 0;
  virtual std::string receive(int from, Channel channel) = 0;
  // Ends every rank, since the others may be waiting for this one.
  [[noreturn]] virtual void abort(int status) = 0;
};

enum class Order : uint8_t {
  Open,
  Free,
  Upload,
  Download,  // Answered with the bytes.
  Digest,    // Answered with the digest.
  Send,
  Receive,
  Allocate,
  Map,
  Cast,
  Copy,
  Matmul,
  Convolve,
  Top,
  Reduce,
  Softmax,
  Gather,
  Scatter,
  Draw,
  DrawIntegers,
};

inline void put_kernel(ByteWriter& out, const KernelChoice& kernel) {
  out.put(kernel.family, kernel.order_seed.has_value(), kernel.order_seed.value_or(0));
}

inline KernelChoice take_kernel(ByteReader& in) {
  KernelChoice kernel{in.take<KernelFamily>()};
  const bool has_seed = in.take<bool>();
  if (const auto seed = in.take<uint64_t>(); has_seed) kernel.order_seed = seed;
  return kernel;
}

inline Shape take_shape(ByteReader& in) {
  Shape shape;
  in.take_numbers(shape);
  return shape;
}

}  // namespace detcheck

// What the MPI module exports.
extern "C" __attribute__((visibility("default"))) detcheck::Network* detcheck_open_network();
