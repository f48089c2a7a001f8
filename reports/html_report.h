#pragma once

#include <string>

#include "core/report/report.h"

namespace detcheck {

// One page that needs no other file. Its words need no script either; the figures do.
std::string html_report(const Reports& reports);

}  // namespace detcheck
