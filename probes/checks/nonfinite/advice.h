#pragma once

#include <string>

#include "probes/checks/nonfinite/element_origins.h"

namespace detcheck {

// What usually mends a blamed link, as one sentence. `last` ends its chain. The op's name picks the words,
// never the blame.
std::string advice_for(const Link& link, const Link& last);

}  // namespace detcheck
