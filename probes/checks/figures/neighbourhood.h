#pragma once

#include "probes/checks/figures/place.h"

namespace detcheck {

// The graph of `path`, and of a few places up to two ops before and after its first.
Graph graph_around(const std::vector<int>& path, const Places& places);

}  // namespace detcheck
