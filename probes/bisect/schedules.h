#pragma once

#include "probes/checks/checks.h"

namespace detcheck {

// Runs asynchronous workers under many schedules, and adds the races that show, and the NaNs and invalid
// values that only some schedules give. With `explains`, each gets its fewest switches, and fixes are proved.
// It does nothing to any other target.
void explore_schedules(Target& target, const CheckOptions& options, bool explains, Report& report);

// All of `detcheck run`, but for the reproducers.
Report check_fully(Target& target, const CheckOptions& options, const Comparison& comparison = {});

}  // namespace detcheck
