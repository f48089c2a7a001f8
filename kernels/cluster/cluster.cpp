#include "kernels/cluster/cluster.h"

#include <utility>

#include "kernels/cluster/cluster_backend.h"

namespace detcheck {

using Channel = Network::Channel;

Cluster::Cluster(Network& network, OpenBackend open, Abort abort)
    : network_(&network), own_(network, std::move(open)), abort_(std::move(abort)), queues_(network.size()) {}

Cluster::~Cluster() {
  for (int rank = 1; rank < size(); ++rank) network_->send(rank, Channel::Orders, "");
}

std::shared_ptr<Backend> Cluster::open(const Side& side) {
  const uint32_t number = backends_++;
  for (int rank = 0; rank < size(); ++rank) {
    ByteWriter& out = order(rank, Order::Open, number);
    out.put_text(side.device);
    out.put_text(side.isa);
    out.put(side.threads.value_or(0));
  }
  flush();
  return std::make_shared<ClusterBackend>(*this, number, own_.backend(number).describe());
}

ByteWriter& Cluster::order(int rank, Order code, uint32_t backend) {
  queues_[rank].orders.put(code, backend);
  return queues_[rank].orders;
}

// A tensor is sent before it is awaited in the one order that all queues share, so no ranks wait in a circle.
void Cluster::flush() {
  const std::vector<Queue> due = std::exchange(queues_, std::vector<Queue>(size()));
  for (int rank = 1; rank < size(); ++rank) {
    if (!due[rank].orders.bytes().empty()) network_->send(rank, Channel::Orders, due[rank].orders.bytes());
  }
  try {
    for (int rank = 0; rank < size(); ++rank) {
      if (due[rank].orders.bytes().empty()) continue;
      const std::string answers =
          rank == 0 ? own_.carry_out(due[0].orders.bytes()) : network_->receive(rank, Channel::Answers);
      ByteReader in(answers);
      for (const auto& read : due[rank].readers) read(in);
    }
  } catch (const std::exception& error) {
    abort_(error.what());
  }
}

}  // namespace detcheck
