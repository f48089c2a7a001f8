#pragma once

#include <string>

#include "core/report.h"

namespace detcheck {

// Its keys are a promise to users' scripts: docs/reports.md describes them.
std::string json_report(const Report& report, Verdict verdict);

}  // namespace detcheck
