#include "core/engine/backlog.h"

namespace detcheck {

void PendingEvent::settle(Backend& backend) {
  auto digest = digests.begin();
  if (auto* op = std::get_if<Op>(&event.what)) {
    for (std::vector<TensorUse>* uses : {&op->reads, &op->writes}) {
      for (TensorUse& use : *uses) use.digest = **digest++;
    }
  } else if (auto* probe = std::get_if<Probe>(&event.what)) {
    probe->tensor.digest = **digest;
    if (probe->part == Part::Loss || probe->name == kLossScaleName)
      probe->value = backend.to_host(operand).at(0);
  }
}

Event* Backlog::next() {
  if (waiting_.empty()) return nullptr;
  current_ = std::move(waiting_.front());
  waiting_.pop_front();
  current_.settle(*backend_);
  return &current_.event;
}

}  // namespace detcheck
