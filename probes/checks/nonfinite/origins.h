#pragma once

#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// The findings of a run that `watcher` has followed. Where that run left a chain or its operands unseen, and
// the budget allows, they come from one more run that is inspected.
std::vector<Finding> find_origins(RunLauncher& launcher, NonfiniteWatcher& watcher,
                                  const WatchedRun& watched);

// Reads an inspected run only as far as NaN and Inf can still tell anything.
void read_until_settled(WatchedRun& run, const NonfiniteWatcher& watcher);

}  // namespace detcheck
