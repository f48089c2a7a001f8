#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace detcheck {

struct Assignment {
  std::string key;
  std::string value;
};

// At commas outside brackets and quotes.
std::vector<std::string> split_list(const std::string& list);

// Reads lists of KEY=VALUE. Throws Error.
std::vector<Assignment> assignments_of(std::string_view option, const std::vector<std::string>& lists);

}  // namespace detcheck
