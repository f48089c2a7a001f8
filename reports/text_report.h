#pragma once

#include <string>

#include "core/report.h"

namespace detcheck {

// For a terminal: each finding, then how the runs parted, then the verdict and what it rests on.
std::string text_report(const Report& report, Verdict verdict, bool colour);

}  // namespace detcheck
