#include "cli/assignments.h"

#include <fmt/format.h>

#include "core/base/error.h"

namespace detcheck {

std::vector<std::string> split_list(const std::string& list) {
  std::vector<std::string> items(1);
  int depth = 0;
  bool quoted = false;
  bool escaped = false;
  for (const char letter : list) {
    if (letter == ',' && depth == 0 && !quoted) {
      items.emplace_back();
      continue;
    }
    items.back() += letter;
    if (letter == '"' && !escaped) quoted = !quoted;
    escaped = quoted && letter == '\\' && !escaped;
    if (!quoted && (letter == '[' || letter == '{')) ++depth;
    if (!quoted && (letter == ']' || letter == '}') && depth > 0) --depth;
  }
  return items;
}

std::vector<Assignment> assignments_of(std::string_view option, const std::vector<std::string>& lists) {
  std::vector<Assignment> assignments;
  for (const std::string& list : lists) {
    for (const std::string& item : split_list(list)) {
      const size_t equals = item.find('=');
      if (equals == 0 || equals == std::string::npos) {
        throw Error(fmt::format("{} takes KEY=VALUE, but got `{}`", option, item));
      }
      assignments.push_back({item.substr(0, equals), item.substr(equals + 1)});
    }
  }
  return assignments;
}

}  // namespace detcheck
