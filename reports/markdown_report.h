#pragma once

#include <string>

#include "core/report/report.h"

namespace detcheck {

// For a CI job's summary: CommonMark that stays under GitHub's limit of 1 MiB.
std::string markdown_report(const Reports& reports);

}  // namespace detcheck
