#pragma once

#include <map>
#include <set>

#include "probes/checks/reading/taint.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Finds races from the order of reads and writes: a worker assigns a whole tensor, another overwrites it, and
// the first reads it back. It needs per-op probes, and events in the order that they happened.
//
// Between a model's workers, that must be in one step. Between a program's threads, it must be before the
// first assigns it again or hands work to another.
class RaceWatcher : public Watcher {
 public:
  enum class Between : uint8_t { Workers, Threads };

  explicit RaceWatcher(Between between) : of_threads_(between == Between::Threads) {}

  void on(const Event& event, Inspector* inspector) override;
  // One for each tensor.
  std::vector<Finding> findings() const;
  // The tensors that a worker wrote after another had changed what it read of them.
  const std::set<std::string>& stale() const { return stale_; }
  // Whether a worker writes a tensor that another uses. This alone does not depend on the events' order.
  bool has_shared() const;

 private:
  using Actor = int;  // A worker or a thread.

  struct Moment {
    Actor actor = 0;
    int64_t step = 0;
    const Site* site = nullptr;
  };
  struct Write {
    Moment at;
    uint64_t content = 0;
    int64_t version = 0;
  };
  // What one actor has done to a tensor in its current step, or since its last handover.
  struct Use {
    std::optional<Write> assigned;
    std::optional<int64_t> version_read;  // At its first read since it last wrote.
    int64_t handovers = 0;
    bool has_written = false;
  };
  struct Shared {
    std::string name;
    int number = 0;
    Write last;
    Write overwritten;  // In a program, an update that keeps part of the old value does not count.
    std::map<Actor, Use> uses;
  };

  Use& use_of(Actor actor, Shared& tensor);
  void on_op(const Op& op, const Moment& now, int stream);
  void on_read(const Moment& now, int stream, const TensorUse& read, Shared& tensor);
  void on_write(const Moment& now, const TensorUse& write, Shared& tensor, bool assigns);

  std::map<Actor, int64_t> handovers_;
  bool of_threads_;
  std::map<uint64_t, Shared> tensors_;  // By storage.
  Taint sources_;                       // Of a program's other tensors: the variables that they come from.
  std::map<std::string, Finding> races_;
  std::set<std::string> stale_;
};

// For the tensors of RaceWatcher::stale.
Finding stale_note(const std::set<std::string>& tensors, int64_t step, std::string seen);

}  // namespace detcheck
