#pragma once

#include <deque>

#include "core/runtime/target.h"

namespace detcheck {

// An event whose numbers may still be on the device.
struct PendingEvent {
  Event event;
  std::vector<std::shared_ptr<const Digest>> digests;  // Of the reads, then of the writes.
  Tensor probed;

  // Fills in the event. The backend must have finished.
  void settle(Backend& backend);
};

// The events of a step that has run ahead of its reader, so that the device was waited for only once. Its
// ops' operands are gone, and only its probes can be inspected.
class Backlog : public Inspector {
 public:
  explicit Backlog(Backend& backend) : backend_(&backend) {}

  void add(PendingEvent pending) { waiting_.push_back(std::move(pending)); }
  bool empty() const { return waiting_.empty(); }
  // Null if it is empty. The backend must have finished.
  Event* next();
  Inspector* inspector() { return current_.probed.has_storage() ? this : nullptr; }

  Tensor operand(size_t /*read*/) override { return backend_->to_host(current_.probed); }
  Tensor result(size_t /*write*/) override { return {}; }
  std::vector<Tensor> replay(const std::vector<Tensor>& /*substitutes*/, Mode /*mode*/) override {
    return {};
  }

 private:
  Backend* backend_;
  std::deque<PendingEvent> waiting_;
  PendingEvent current_;
};

}  // namespace detcheck
