#pragma once

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Compares the target with itself on another side, op by op on identical inputs. `pins` are those under
// which it repeats, if there are any.
void compare_sides(RunLauncher& launcher, const Side& side, const std::optional<Pins>& pins, Report& report);

// Compares it with a model that has other values for some keys.
void compare_variant(RunLauncher& launcher, Target& variant, const std::optional<Pins>& pins, Report& report);

// What two runs that should hold the same bits show when they are paired. If it `may_be_rounding`, an op
// whose inputs match is only a warning.
std::vector<Finding> mismatches_of(const Pairing& pairing, bool may_be_rounding = false);

}  // namespace detcheck
