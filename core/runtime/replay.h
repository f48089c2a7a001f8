#pragma once

#include "core/runtime/machine.h"

namespace detcheck {

// Runs an instruction whose kernel is free to reorder again on the same inputs, first as it comes and
// then in seeded orders, and fills in the event's `replays` and `variation`.
void replay_for_variation(Machine& machine, const Instruction& instruction, const Tensor& result,
                          bool provoke, Event& event);

}  // namespace detcheck
