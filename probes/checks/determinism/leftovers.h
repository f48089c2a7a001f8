#pragma once

#include "probes/checks/determinism/compared_runs.h"

// Files that one run of a program writes and the next one reads, such as a checkpoint.
namespace detcheck {

// Those that the first run wrote and the second read.
std::set<std::string> leftovers_of(const Outcome& first, const Outcome& second);

// Whether the compared runs differ, and the second looks as if it had resumed from the first.
bool looks_resumed(const ComparedRuns& compared, bool is_as_long);

// For runs that differ, where the one with the first run's files differs from the first. It runs the program
// once more with those files hidden. Returns why the check is inconclusive if that gives the first run again,
// or if they cannot be hidden. Otherwise the runs differ without them too, and they stay hidden from all
// later runs.
std::string test_leftovers(RunLauncher& launcher, const ComparedRuns& compared);

}  // namespace detcheck
