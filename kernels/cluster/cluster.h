#pragma once

#include "kernels/cluster/server.h"

namespace detcheck {

// Rank 0's hold on all the ranks, itself included. Orders wait in a queue for each rank, and go out together
// when an answer is needed, so the ranks work at the same time.
class Cluster {
 public:
  // Called with why rank 0's own orders failed. It must end the job.
  using Abort = std::function<void(const std::string&)>;

  Cluster(Network& network, OpenBackend open, Abort abort);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  // Lets the other ranks go. No backend or tensor of it may be left.
  ~Cluster();

  int size() const { return network_->size(); }
  // Runs worker k's kernels on rank k modulo the size, and moves tensors between ranks as they are needed.
  std::shared_ptr<Backend> open(const Side& side);

 private:
  friend class ClusterBackend;

  struct Queue {
    ByteWriter orders;
    std::vector<std::function<void(ByteReader&)>> readers;  // Of the answers, in order.
  };

  ByteWriter& order(int rank, Order code, uint32_t backend);
  void flush();

  Network* network_;
  Server own_;
  Abort abort_;
  std::vector<Queue> queues_;
  uint32_t backends_ = 0;
  uint64_t tensors_ = 0;
};

}  // namespace detcheck
