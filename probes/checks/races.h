#pragma once

#include <map>
#include <set>

#include "probes/checks/watched_run.h"

namespace detcheck {

// Finds races from the order of reads and writes: a worker assigns a whole tensor, another overwrites it, and
// the first reads it back in the same step. It needs per-op probes.
class RaceWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  // One for each tensor.
  std::vector<Finding> findings() const;
  // The tensors that a worker wrote after another had changed what it read of them.
  const std::set<std::string>& stale() const { return stale_; }

 private:
  using Actor = std::pair<int, int>;  // A stream and a thread.

  struct Write {
    Actor actor;
    Access access;
    uint64_t content = 0;
    int64_t version = 0;
  };
  // What one actor has done to a tensor in its current step.
  struct Use {
    std::optional<Write> assigned;
    std::optional<int64_t> version_read;  // At its first read since it last wrote.
  };
  struct Shared {
    std::string name;
    Write last;
    std::map<Actor, Use> uses;
  };

  void on_read(const Event& event, const TensorUse& read, Shared& tensor);
  void on_write(const Event& event, const TensorUse& write, Shared& tensor);

  std::map<uint64_t, Shared> tensors_;  // By storage.
  std::map<std::string, Finding> races_;
  std::set<std::string> stale_;
};

}  // namespace detcheck
