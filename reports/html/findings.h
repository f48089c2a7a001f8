#pragma once

#include <string>
#include <vector>

#include "core/report/report.h"

namespace detcheck::html {

// How much of a report's findings a page shows, and under which ids.
struct FindingPlan {
  std::vector<std::string> anchors;  // Of those that are listed.
  size_t in_full = 0;                // The rest get a line each.
};

// `share` reports are on the page, and this one's ids begin with `prefix`.
FindingPlan plan_findings(const Report& report, const std::string& prefix, size_t share);

// A line for each of the first, to go under the verdict.
std::string findings_index(const Report& report, const FindingPlan& plan);
std::string findings_list(const Report& report, const FindingPlan& plan);

// What the scripts draw from, as JSON that is safe inside a script element. It is the JSON report, less the
// findings that are not shown in full, with an `anchor` on each of the others, and with `curves` for the
// losses.
std::string figure_data(const Report& report, const FindingPlan& plan);

}  // namespace detcheck::html
