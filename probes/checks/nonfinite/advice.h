#pragma once

#include <string>

#include "probes/checks/nonfinite/link.h"

namespace detcheck {

// What usually mends a blamed link, as one sentence. The op's name picks the words, never the blame.
std::string advice_for(const Link& link);

}  // namespace detcheck
