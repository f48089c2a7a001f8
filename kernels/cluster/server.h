#pragma once

#include <functional>
#include <unordered_map>

#include "core/events/target.h"
#include "kernels/cluster/orders.h"

namespace detcheck {

using OpenBackend = std::function<std::shared_ptr<Backend>(const Side&)>;

// Carries out orders on one rank's own devices, and holds its tensors.
class Server {
 public:
  Server(Network& network, OpenBackend open) : network_(&network), open_(std::move(open)) {}

  // Returns the answers. If it throws, other ranks may be left waiting.
  std::string carry_out(std::string_view orders);
  // For every rank but 0, until it gets an empty message.
  void serve();

  const Backend& backend(uint32_t number) const { return *backends_.at(number); }

 private:
  Tensor take_tensor(ByteReader& in) const;
  void carry_out(Order order, Backend& backend, ByteReader& in, ByteWriter& answers);
  Tensor compute(Order order, Backend& backend, const Tensor& form, ByteReader& in);

  Network* network_;
  OpenBackend open_;
  std::map<uint32_t, std::shared_ptr<Backend>> backends_;
  std::unordered_map<uint64_t, Tensor> tensors_;
};

}  // namespace detcheck
