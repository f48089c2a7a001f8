#include "probes/checks/figures/place.h"

#include <algorithm>

namespace detcheck {

std::vector<int> places_of(const Finding& finding, const Places& places) {
  std::vector<int> found;
  const auto add = [&](const Site& site) {
    const auto place = std::ranges::find_if(places, [&](const Place& other) { return other.has(site); });
    if (place != places.end()) found.push_back(static_cast<int>(place - places.begin()));
  };
  add(finding.site);
  if (found.empty()) return found;
  for (const ChainLink& link : finding.chain) add(link.site);
  return found;
}

}  // namespace detcheck
