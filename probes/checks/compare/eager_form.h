#pragma once

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Runs a program once more, and compares each call of a compiled region with its eager form on the same
// inputs. A difference that rounding does not explain is narrowed to the fewest consecutive ops that still
// show it.
void compare_with_eager_forms(RunLauncher& launcher, Report& report);

}  // namespace detcheck
