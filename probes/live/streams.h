#pragma once

#include <map>
#include <set>

#include "probes/live/process.h"

namespace detcheck {

// Gives each training process the same stream in every run of a target: its rank, if that is free. A thread
// that takes steps of its own has a thread stream above 0, and gets a number too.
class StreamNumbers {
 public:
  // `taken` holds the streams of the run so far, and gains this one.
  int assign(const Process::State& process, int thread_stream, std::set<int>& taken) {
    const auto known = by_name_.find({process.hello.name, thread_stream});
    int stream =
        known != by_name_.end() ? known->second : process.hello.rank + thread_stream * process.hello.ranks;
    while (!taken.insert(stream).second) ++stream;
    by_name_.try_emplace({process.hello.name, thread_stream}, stream);
    has_seen_steps_ = has_seen_steps_ || process.has_steps;
    return stream;
  }

  bool has_seen_steps() const { return has_seen_steps_; }

 private:
  std::map<std::pair<std::string, int>, int> by_name_;
  bool has_seen_steps_ = false;
};

inline Event stepless_process_unseen() { return {.what = Unseen{"processes that took no training step"}}; }

}  // namespace detcheck
