#pragma once

#include <cstdint>
#include <string>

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

}  // namespace detcheck

// What the MPI module exports.
extern "C" __attribute__((visibility("default"))) detcheck::Network* detcheck_open_network();
