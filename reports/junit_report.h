#pragma once

#include <string>

#include "core/report/report.h"

namespace detcheck {

// A suite for each report, with a case for each finding and one for the check as a whole.
std::string junit_report(const Reports& reports);

}  // namespace detcheck
