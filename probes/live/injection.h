#pragma once

#include <string>
#include <vector>

#include "core/events/target.h"
#include "probes/live/child.h"

namespace detcheck {

// Fixes the order of sets of strings.
Pin hash_seed_pin();

// Leaves the settings in `folder`, and returns the variables that make each Python process load the
// probe and read them. Throws Error for settings that a program cannot be given.
EnvironmentVariables inject_probe(const RunSettings& settings, uint64_t entropy,
                                  const std::filesystem::path& folder);

// Runs a module of the detcheck package, with these arguments, in the user's interpreter. Returns "" if it
// succeeded, or else the last line that it printed. Throws Error if the interpreter cannot start.
std::string run_python_module(const std::string& python, const std::string& module,
                              const std::vector<std::string>& arguments);

}  // namespace detcheck
