#pragma once

#include "probes/checks/determinism/compared_runs.h"

namespace detcheck {

// For a program whose threads share variables: runs it again, and looks for races. Returns whether it has
// accounted for the difference between the round's runs, which no search could then remove.
bool check_threads(Runner& runner, const Round& round, Report& report);

}  // namespace detcheck
