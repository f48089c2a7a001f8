#pragma once

#include "probes/checks/determinism/compared_runs.h"

namespace detcheck {

// For a program whose threads share variables: runs it again, and looks for races. Returns whether it has
// accounted for the difference between the compared runs, which no search could then remove.
bool check_threads(RunLauncher& launcher, const ComparedRuns& compared, Report& report);

}  // namespace detcheck
