#pragma once

#include "probes/checks/reading/culprit.h"
#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Replays follow whole tensors, so they take a result for harmful even if the model slices off, or never
// selects, every element of it that varies, or if a later op absorbs the difference.
// This finds such culprits by experiment, and marks them.
void clear_masked(RunLauncher& launcher, const Pins& pins, std::vector<Culprit>& culprits);

}  // namespace detcheck
