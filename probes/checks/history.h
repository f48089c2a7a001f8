#pragma once

#include <map>

#include "probes/checks/watched_run.h"

namespace detcheck {

// The fingerprints of a stream's probes, step by step, so that two runs can be lined up afterwards.
struct History {
  struct Value {
    const std::string* name = nullptr;
    Part part = Part::Parameter;
    uint64_t content = 0;  // Of its part and elements, and in a model its name.
  };
  struct Step {
    std::vector<Value> before;  // Only where training begins, or begins anew.
    std::vector<Value> after;
    uint64_t generator = 0;
    bool has_ended = false;
  };

  int64_t first_step = 0;
  std::vector<Step> steps;
};

class HistoryWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  // By stream, with only the steps that ended. Its names last as long as the watcher.
  const std::map<int, History>& finish();

 private:
  std::set<std::string> names_;
  std::map<int, History> streams_;
};

// The values of `own` that `other` lacks. They are matched by role and content, since a program's names may
// differ between runs.
std::vector<History::Value> unmatched(const std::vector<History::Value>& own,
                                      const std::vector<History::Value>& other);

}  // namespace detcheck
