#pragma once

#include <map>
#include <unordered_map>

#include "probes/checks/reading/culprit.h"
#include "probes/checks/reading/run_launcher.h"
#include "probes/checks/reading/taint.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Collects the ops that varied on replay, and follows each to the probed tensors that it can reach.
class VariationWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  // In the order they were met.
  const std::vector<Culprit>& culprits() const { return culprits_; }

 private:
  void on_op(const Op& op, const Event& event);

  std::vector<Culprit> culprits_;
  std::map<std::string, int> by_key_;
  std::unordered_map<const Site*, Taint::Causes> varying_;
  Taint taint_;
};

// Makes a run tell of the errors that are certain while it is still going: a parameter that has turned to
// NaN, and an op that has varied and reached a probed tensor.
RunSettings with_early_findings(RunSettings settings, const CheckOptions& options);

}  // namespace detcheck
