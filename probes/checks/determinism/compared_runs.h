#pragma once

#include <vector>

#include "probes/checks/reading/culprit.h"
#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// The compared runs under one set of pins: the first as it comes, and the second with every op probed and
// replayed.
struct ComparedRuns {
  std::vector<RunSummary> runs;
  Outcome plain;
  Outcome probed;
  std::vector<uint64_t> plain_history;
  std::vector<uint64_t> probed_history;
  std::shared_ptr<const Run> probed_events;  // If they can be reread.
  std::optional<Divergence> divergence;
  std::vector<Culprit> culprits;  // From replays.
  std::vector<Finding> findings;  // Of other kinds; only from the first round.
  std::string flaw;               // Why the runs cannot be compared.
  std::string last_output;
  std::string failure;
  bool threads_share = false;  // One thread of a program writes a variable that another uses.

  bool passes() const;
};

RunSettings replaying(const RunLauncher& launcher, const Pins& pins);

// The first round, which has no pins, also watches for NaN, Inf, invalid values and replicas that part.
ComparedRuns make_compared_runs(RunLauncher& launcher, const Pins& pins);

}  // namespace detcheck
