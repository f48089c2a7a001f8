#pragma once

#include <map>
#include <set>

#include "probes/checks/reading/taint.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Finds races from the order of reads and writes: a worker assigns a whole tensor, another overwrites it, and
// the first reads it back. It needs per-op probes, and events in the order that they happened.
//
// In a model, that must be in one step. In a program the workers are threads, and it must be before the first
// assigns it again or hands work to another. There, each op's `value` numbers its thread's last handover,
// and `text` names a variable: its first write if `part` is State, which an optimizer's ops never have, and
// otherwise its first read.
class RaceWatcher : public Watcher {
 public:
  explicit RaceWatcher(bool live = false) : live_(live) {}

  void on(const Event& event, Inspector* inspector) override;
  // One for each tensor.
  std::vector<Finding> findings() const;
  // The tensors that a worker wrote after another had changed what it read of them.
  const std::set<std::string>& stale() const { return stale_; }
  // Whether a worker writes a tensor that another uses. This alone does not depend on the events' order.
  bool has_shared() const;

 private:
  using Actor = std::pair<int, int>;  // A stream and a thread.

  struct Write {
    Actor actor;
    Access access;
    uint64_t content = 0;
    int64_t version = 0;
  };
  // What one actor has done to a tensor in its current step, or since its last handover.
  struct Use {
    std::optional<Write> assigned;
    std::optional<int64_t> version_read;  // At its first read since it last wrote.
    double handover = 0;
    bool has_written = false;
  };
  struct Shared {
    std::string name;
    int number = 0;
    Write last;
    Write overwritten;  // In a program, an update that keeps part of the old value does not count.
    std::map<Actor, Use> uses;
  };

  Actor actor_of(const Event& event) const { return {live_ ? 0 : event.stream, event.thread}; }
  Access access_of(const Event& event, Access::Kind kind) const;
  Use& use_of(const Event& event, Shared& tensor) const;
  void on_op(const Event& event);
  void on_read(const Event& event, const TensorUse& read, Shared& tensor);
  void on_write(const Event& event, const TensorUse& write, Shared& tensor, bool assigns);

  bool live_;
  std::map<uint64_t, Shared> tensors_;  // By storage.
  Taint sources_;                       // Of a program's other tensors: the variables that they come from.
  std::map<std::string, Finding> races_;
  std::set<std::string> stale_;
};

// For the tensors of RaceWatcher::stale.
Finding stale_note(const std::set<std::string>& tensors, int64_t step, std::string seen);

}  // namespace detcheck
