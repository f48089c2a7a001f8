#pragma once

#include <set>

#include "probes/checks/figures/place.h"
#include "probes/checks/figures/step_grid.h"

namespace detcheck {

// The map of these places, with neighbours folded together if there are too many to show. The `blamed` ones,
// and those in which trouble came first, keep a row of their own.
StepMap map_of(const Places& places, const StepGrid& grid, std::set<int> blamed);

}  // namespace detcheck
