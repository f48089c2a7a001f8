#pragma once

#include <functional>

#include "cli/output.h"

namespace detcheck {

// Checks each model file as if it had been given alone, with a folder of its own in --out, and delivers the
// reports together. Throws Error before the first run if any file has a mistake.
int check_each(const Arguments& arguments, const Output& output,
               const std::function<Report(const Arguments&)>& check);

}  // namespace detcheck
