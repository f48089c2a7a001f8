#pragma once

#include <string>
#include <vector>

#include "reports/html/findings.h"

namespace detcheck::html {

// What the scripts draw from, as JSON that is safe inside a script element. It is the JSON report, less the
// findings that are not shown in full, with an `anchor` on each of the others, and with `curves` for the
// losses.
std::string figure_data(const Report& report, const FindingPlan& plan);

}  // namespace detcheck::html
