#pragma once

#include "probes/checks/watch/bad_step.h"

namespace detcheck {

// The first tensor that is far from what it was in the job's own step, if one is.
const Measure* first_difference(const Redone& redone);

// For a step that was sound when done again: `transient`, unless the step does not repeat. In that case it
// gives the ops that vary, if it finds any, and says in `doubt` why the hardware is not to blame.
std::vector<Finding> judge_sound_redo(const BadStep& step, const Measure& first, Coverage& coverage,
                                      std::string& doubt);

}  // namespace detcheck
