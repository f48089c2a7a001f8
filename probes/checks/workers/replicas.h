#pragma once

#include <map>

#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Finds the first step after which streams hold different values of a parameter that they replicate.
class ReplicaWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  // Call once, at the end.
  std::optional<Finding> finish();

 private:
  using Copies = std::map<std::pair<int, int>, uint64_t>;  // By stream, and by replica within it.

  void judge_step();

  int64_t step_ = 0;
  std::vector<std::string> names_;  // In the order of their probes.
  std::map<std::string, Copies> copies_;
  std::optional<Finding> finding_;
};

}  // namespace detcheck
