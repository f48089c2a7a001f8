#pragma once

#include "probes/checks/determinism/compared_runs.h"

// What reaches a program from outside its ops.
namespace detcheck {

// The lines behind a difference that these pins remove, or that none is known to.
std::vector<ChainLink> lines_behind(const Pairing& pairing, const Pins& pins, int64_t step);

// Those that may remove what made two runs differ.
Pins pins_of(const std::vector<SuspectInput>& inputs);

// For a program that repeats under these pins. Warns of the inputs that would give another result in another
// order, which it tries, and of those that threads race for.
void check_order_of_inputs(RunLauncher& launcher, const ComparedRuns& first, const Pins& pins,
                           Report& report);

}  // namespace detcheck
