#pragma once

#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Warns of float16 results that near either end of the type's range. It needs the ops' values.
class RangeWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  // Each names the first op at which it showed, since the later ones follow from that.
  std::vector<Finding> findings() const;

 private:
  void watch_headroom(const Event& event, const Tensor& result);
  void watch_underflow(const Event& event, Inspector& inspector, const Tensor& result);

  bool has_dynamic_scale_ = false;
  std::optional<Finding> near_overflow_;
  std::optional<Finding> underflow_;
  std::set<int64_t> sampled_steps_;
  std::set<int64_t> underflow_steps_;
};

}  // namespace detcheck
