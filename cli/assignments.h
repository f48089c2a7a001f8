#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace detcheck {

struct Assignment {
  std::string key;
  std::string value;
};

// Reads lists of KEY=VALUE, which split at commas outside brackets and quotes. Throws Error.
std::vector<Assignment> assignments_of(std::string_view option, const std::vector<std::string>& lists);

}  // namespace detcheck
