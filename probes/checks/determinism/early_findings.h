#pragma once

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Makes a run tell of the errors that are certain while it is still going: a parameter that has turned to
// NaN, and an op that has varied and reached a probed tensor.
RunSettings with_early_findings(RunSettings settings, const CheckOptions& options);

}  // namespace detcheck
