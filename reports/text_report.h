#pragma once

#include <string>

#include "reports/sections.h"

namespace detcheck {

// For a terminal: each finding, then how the runs parted, then the verdict and what it rests on.
std::string text_report(const Reports& reports, bool colour);

// As a terminal without colour shows them.
std::string plain_text(const std::vector<Section>& sections);

}  // namespace detcheck
