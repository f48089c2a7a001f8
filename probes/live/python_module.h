#pragma once

#include <string>
#include <vector>

namespace detcheck {

// Runs a module of the detcheck package, with these arguments, in the user's interpreter. Returns "" if it
// succeeded, or else the last line that it printed. Throws Error if the interpreter cannot start.
std::string run_python_module(const std::string& python, const std::string& module,
                              const std::vector<std::string>& arguments);

}  // namespace detcheck
