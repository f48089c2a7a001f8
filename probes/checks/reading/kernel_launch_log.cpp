#include "probes/checks/reading/kernel_launch_log.h"

#include <algorithm>

namespace detcheck {
namespace {

std::vector<KernelLaunch> launched_before(const Launches& launches, const Site* site, int64_t step) {
  const auto listed = launches.by_site.find(site);
  if (listed == launches.by_site.end()) return {};
  std::vector<KernelLaunch> early = listed->second;
  std::erase_if(early, [&](const KernelLaunch& launch) { return launch.step >= step; });
  return early;
}

}  // namespace

void KernelLaunchLog::add(const Launches& launches) {
  if (gap_.empty()) gap_ = launches.gap;
  for (const auto& [site, list] : launches.by_site) entries_.try_emplace(key_of(*site), Entry{list});
}

void KernelLaunchLog::compare(const Launches& first, const Launches& second, int64_t steps) {
  // A lost record is no difference, nor is a run that listed none.
  if (!first.gap.empty() || !second.gap.empty() || first.by_site.empty() || second.by_site.empty()) return;
  for (const Launches* run : {&first, &second}) {
    for (const auto& [site, list] : run->by_site) {
      Entry entry{launched_before(first, site, steps), launched_before(second, site, steps)};
      if (!std::ranges::equal(entry.first, *entry.second, &KernelLaunch::is_like))
        entries_[key_of(*site)] = entry;
    }
  }
}

void KernelLaunchLog::annotate(Report& report) const {
  if (!gap_.empty()) report.coverage.not_seen.insert("which GPU kernels some ops launched: " + gap_);
  for (Finding& finding : report.findings) {
    const auto entry = entries_.find(key_of(finding.site));
    if (entry == entries_.end()) continue;
    finding.launches = entry->second.first;
    finding.other_launches = entry->second.second;
  }
}

}  // namespace detcheck
