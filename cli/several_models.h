#pragma once

#include <functional>

#include "cli/check.h"

namespace detcheck {

// Checks each model file as if it had been given alone, with a folder of its own in --out, and delivers the
// reports together. Throws Error before the first run if any file has a mistake.
int check_each(const Arguments& arguments, Check& check,
               const std::function<Report(Check&, const Arguments&)>& check_one);

}  // namespace detcheck
