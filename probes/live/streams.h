#pragma once

#include <map>
#include <set>

#include "probes/live/process.h"

namespace detcheck {

// Gives each training process the same stream in every run of a target: its rank, if that is free. A thread
// that takes steps of its own is a lane of its process, and has a stream too; the rest of it is lane 0.
class StreamNumbers {
 public:
  // `taken` holds the streams of the run so far, and gains this one.
  int assign(const Process::State& process, int lane, std::set<int>& taken) {
    const auto known = by_name_.find({process.name, lane});
    int stream = known != by_name_.end() ? known->second : process.rank + lane * process.ranks;
    while (!taken.insert(stream).second) ++stream;
    by_name_.try_emplace({process.name, lane}, stream);
    has_seen_steps_ = has_seen_steps_ || process.has_steps;
    return stream;
  }

  bool has_seen_steps() const { return has_seen_steps_; }

 private:
  std::map<std::pair<std::string, int>, int> by_name_;
  bool has_seen_steps_ = false;
};

inline Event stepless_process_unseen() {
  return {.kind = Event::Kind::Unseen, .text = "processes that took no training step"};
}

}  // namespace detcheck
