#pragma once

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Do two programs compute the same thing, up to rounding? `names` has the reference's names of modules, by
// the candidate's.
Report compare_programs(Target& reference, Target& candidate, const CheckOptions& options,
                        std::map<std::string, std::string> names);

}  // namespace detcheck
