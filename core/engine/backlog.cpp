#include "core/engine/backlog.h"

namespace detcheck {

void PendingEvent::settle(Backend& backend) {
  auto digest = digests.begin();
  for (std::vector<TensorUse>* uses : {&event.reads, &event.writes}) {
    for (TensorUse& use : *uses) use.digest = **digest++;
  }
  if (event.kind == Event::Kind::Probe && (event.part == Part::Loss || event.text == kLossScaleName)) {
    event.value = backend.to_host(operand).at(0);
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
