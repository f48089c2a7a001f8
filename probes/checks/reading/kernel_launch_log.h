#pragma once

#include <map>
#include <tuple>

#include "core/events/target.h"
#include "core/report/report.h"

namespace detcheck {

// The GPU kernels that each op launched, for its findings.
class KernelLaunchLog {
 public:
  // An op keeps those of the first run that listed any, which is one without the fixes.
  void add(const Launches& launches);
  // Two runs with the same settings, of which the shorter made `steps` steps.
  void compare(const Launches& first, const Launches& second, int64_t steps);
  void annotate(Report& report) const;

 private:
  using Key = std::tuple<std::string, Phase, std::string>;
  struct Entry {
    std::vector<KernelLaunch> first;
    std::optional<std::vector<KernelLaunch>> second;  // Only if they differ.
  };

  static Key key_of(const Site& site) { return {site.node, site.phase, site.kernel}; }

  std::map<Key, Entry> entries_;
  std::string gap_;
};

}  // namespace detcheck
