#pragma once

#include <map>

#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Finds the first step after which streams hold different values of a parameter that they replicate.
class ReplicaWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  const std::optional<Finding>& finding() const { return finding_; }

 private:
  struct Copy {
    int stream = 0;
    int replica = 0;  // Within one process.
    uint64_t content = 0;
  };

  int64_t step_ = 0;
  std::map<std::string, Copy> first_copies_;
  std::optional<Finding> finding_;
};

}  // namespace detcheck
