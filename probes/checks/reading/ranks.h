#pragma once

#include <string>

#include "core/events/target.h"
#include "core/report/report.h"

namespace detcheck {

// Such as "ranks 2 to 3 of 4", or "" if all were seen.
std::string unseen_ranks_in_words(const Ranks& ranks);

// Why no pass can be given, and how to see the whole job; or "".
std::string flaw_of(const Ranks& ranks);

// What a report of `watch` says of those.
std::string unseen_of_watched(const Ranks& ranks);

void add_hosts(const Ranks& ranks, std::vector<Finding>& findings);

}  // namespace detcheck
