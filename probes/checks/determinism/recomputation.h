#pragma once

#include <array>
#include <map>
#include <unordered_set>

#include "probes/checks/reading/taint.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Finds the ops that activation checkpointing runs again with other results than the forward pass had, where
// that reaches a gradient. One that does so on the same inputs is nondeterministic, and is left to the
// replays.
class RecomputationWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  std::vector<Finding> findings() const;

 private:
  void on_forward(const Op& op);
  void on_backward(const Op& op, const Event& event);
  Taint::Causes blame(const Op& op, const Event& event);
  bool has_seen(uint64_t hash) const { return forward_[0].contains(hash) || forward_[1].contains(hash); }

  // Hashes of what the latest forward ops were, read and wrote. The older half is dropped when the newer is
  // full.
  std::array<std::unordered_set<uint64_t>, 2> forward_;
  std::unordered_set<uint64_t> recomputed_;  // Storages.
  Taint taint_;
  std::map<std::string, int> by_unit_;
  std::vector<Finding> suspects_;
};

}  // namespace detcheck
