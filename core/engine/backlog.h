#pragma once

#include <deque>

#include "core/backend/backend.h"
#include "core/events/target.h"

namespace detcheck {

// An event whose numbers may still be on the device.
struct PendingEvent {
  Event event;
  std::vector<std::shared_ptr<const Digest>> digests;  // Of the reads, then of the writes.
  Tensor operand;  // The first, of a probe or of an op whose result is kept.
  Tensor result;   // Only a float16 one is kept, for the checks of its range.

  // Fills in the event. The backend must have finished.
  void settle(Backend& backend);
};

// The events of a step that has run ahead of its reader, so that the device was waited for only once. Most
// of its tensors are gone: only those of a PendingEvent can be seen, and no op can be replayed.
class Backlog : public Inspector {
 public:
  explicit Backlog(Backend& backend) : backend_(&backend) {}

  void add(PendingEvent pending) { waiting_.push_back(std::move(pending)); }
  bool empty() const { return waiting_.empty(); }
  // Null if it is empty. The backend must have finished.
  Event* next();
  Inspector* inspector() {
    return current_.operand.has_storage() || current_.result.has_storage() ? this : nullptr;
  }

  Tensor operand(size_t read) override { return on_host(read == 0 ? current_.operand : Tensor()); }
  Tensor result(size_t /*write*/) override { return on_host(current_.result); }
  std::vector<Tensor> replay(const std::vector<Tensor>& /*substitutes*/, Mode /*mode*/) override {
    return {};
  }

 private:
  Tensor on_host(const Tensor& tensor) { return tensor.has_storage() ? backend_->to_host(tensor) : tensor; }

  Backend* backend_;
  std::deque<PendingEvent> waiting_;
  PendingEvent current_;
};

}  // namespace detcheck
