#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/runtime/target.h"

namespace detcheck {

// A command whose Python processes are probed. Runs share files and ports, so one that is not inspected
// runs to its end inside start(), and its events are then read back from disk.
std::unique_ptr<Target> make_live_target(std::vector<std::string> command);

}  // namespace detcheck
