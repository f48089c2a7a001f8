#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/report/report.h"
#include "probes/checks/figures/step_grid.h"

namespace detcheck {

// A row of the map: the ops of one node in one phase, or a probed tensor.
struct Place {
  StepMap::Group group = StepMap::Group::Forward;
  std::string name;
  const Site* site = nullptr;  // The first that was met; null for a tensor.
  std::optional<int64_t> first_amiss;
  std::optional<int64_t> first_nonfinite;
  std::vector<int> inputs;  // The places whose results it read.

  bool has(const Site& other) const {
    return site != nullptr && site->phase == other.phase && site->node == other.node && site->op == other.op;
  }
};

// In the order that they were met.
using Places = std::vector<Place>;

// The positions of a finding's own place, and then of its chain's. Empty if it has none of its own.
std::vector<int> places_of(const Finding& finding, const Places& places);

// The map of these places, with neighbours folded together if there are too many to show. The `blamed` ones,
// and those in which trouble came first, keep a row of their own.
StepMap map_of(const Places& places, const StepGrid& grid, std::set<int> blamed);

// The graph of `path`, and of a few places up to two ops before and after its first.
Graph graph_around(const std::vector<int>& path, const Places& places);

}  // namespace detcheck
