#pragma once

#include <optional>
#include <vector>

#include "probes/checks/reading/comparison_watcher.h"

namespace detcheck {

// Reads the runs side by side to their ends. Returns the first step at which the probes of any differ
// from the first run's, and how the gap between those two then grows. The figures watch them all.
std::optional<Divergence> read_in_lockstep(const std::vector<WatchedRun*>& runs,
                                           ComparisonWatcher* figures = nullptr);

}  // namespace detcheck
