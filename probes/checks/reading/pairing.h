#pragma once

#include <optional>
#include <vector>

#include "core/events/target.h"
#include "probes/checks/reading/culprit.h"

namespace detcheck {

class ComparisonWatcher;

struct SuspectInput : OutsideInput {
  bool differs = false;
};

// Those of the first run.
std::vector<SuspectInput> suspect_inputs(const Outcome& first, const Outcome& second);

struct Pairing {
  std::optional<Divergence> divergence;  // Of the probes; without its growth.
  // Earliest first: every op that gave different results from the same inputs, and the other ways in
  // that can be told from the effects of those.
  std::vector<Culprit> culprits;
  std::optional<int64_t> generators_part;  // The first step that leaves the default generators unlike.
  std::vector<SuspectInput> inputs;
};

struct PairingRules {
  // Otherwise a difference can leave through a plain number and come back anywhere, so of those from outside
  // only the first is blamed.
  bool sees_all_values = true;
  bool common_steps_only = false;
  bool by_node = false;        // Both runs give their ops the same names, as another commit may not.
  bool only_boundary = false;  // Leave out the probes that were found in other ways.
  ComparisonWatcher* figures = nullptr;  // Is told what differs.
};

// Compares two runs op by op, in bounded memory. Ops are matched within a step by what they are and what
// they read, so extra, missing and reordered ones do no harm.
Pairing pair_ops(Run& first, Run& second, const PairingRules& rules);

}  // namespace detcheck
