#pragma once

#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Is told of a check's runs and of where they differ, so as to draw them. This one ignores it all.
class ComparisonWatcher {
 public:
  virtual ~ComparisonWatcher() = default;
  virtual void watch(WatchedRun& /*run*/) {}
  // Of the step that both runs have just read.
  virtual void compare_probes(const WatchedRun& /*first*/, const WatchedRun& /*second*/) {}
  // Of two watched runs.
  virtual void compare_op(const Site* /*site*/, int64_t /*step*/, bool /*differs*/) {}
  virtual void compare_tensor(const std::string& /*name*/, int64_t /*step*/, bool /*differs*/) {}
  virtual void draw(Report& /*report*/) const {}
};

}  // namespace detcheck
