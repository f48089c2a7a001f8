#pragma once

#include "core/engine/machine.h"
#include "core/events/target.h"

namespace detcheck {

// Runs an instruction whose kernel is free to reorder again on the same inputs, first as it comes and
// then in seeded orders, and fills in the op's `replays` and `variation`.
void replay_for_variation(Machine& machine, const Instruction& instruction, const Tensor& result,
                          bool provoke, int64_t step, Op& op);

// The same for a draw without a seed, which is drawn again as other runs would draw it.
void redraw_for_variation(Machine& machine, const Instruction& instruction, const Tensor& result,
                          int64_t step, Op& op);

// The result, with the elements that another order would change moved as Perturbation says. Nothing
// if there are none.
std::optional<Tensor> perturbed(Machine& machine, const Instruction& instruction, const Tensor& result,
                                int64_t step, const Perturbation& perturbation);

}  // namespace detcheck
