#pragma once

#include "cli/arguments.h"
#include "core/report/report.h"

namespace detcheck {

// Gives the first findings the lines round their own, from the program's source or the model file. A trace
// may be of another commit, so its findings get none.
void add_listings(Report& report, const Arguments& check);

}  // namespace detcheck
