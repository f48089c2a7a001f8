#pragma once

#include <optional>

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

Pins united(Pins pins, const Pins& more);

// The candidates that, beside the settled pins, make the target repeat, less each one that it repeats
// without. Nothing if all of them together do not.
std::optional<Pins> fewest_remedies(RunLauncher& launcher, const Pins& settled, const Pins& candidates);

}  // namespace detcheck
