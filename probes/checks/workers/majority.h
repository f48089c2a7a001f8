#pragma once

#include <algorithm>
#include <map>
#include <utility>

namespace detcheck {

// Of some copies that should be alike, in a map: the first that holds the commonest content, and the first
// that holds another, or the end. The odd one is then at fault even if it is the lowest.
template <class Copies, class Content>
auto usual_and_odd(const Copies& copies, Content content_of) {
  std::map<uint64_t, int> counts;
  for (const auto& [key, copy] : copies) ++counts[content_of(copy)];
  const auto usual = std::ranges::max_element(
      copies, {}, [&](const auto& entry) { return counts[content_of(entry.second)]; });
  const auto odd = std::ranges::find_if(
      copies, [&](const auto& entry) { return content_of(entry.second) != content_of(usual->second); });
  return std::pair(usual, odd);
}

}  // namespace detcheck
