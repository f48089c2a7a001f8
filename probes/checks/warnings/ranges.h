#pragma once

#include "core/events/narrow_type.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Warns of float16 and float8 results that near either end of their type's range. It needs Op::range, or the
// ops' values.
class RangeWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;

  // Each names the first op at which it showed, since the later ones follow from that.
  std::vector<Finding> findings() const;

 private:
  std::optional<Range> measure(const Event& event, Inspector& inspector) const;
  void watch_headroom(const Event& event, const Range& range, const NarrowType& type);
  void watch_underflow(const Event& event, const Range& range, const NarrowType& type);

  bool has_dynamic_scale_ = false;
  std::set<double> masks_;  // The large numbers that ops have filled in.
  std::optional<Finding> large_value_;
  std::optional<Finding> large_gradient_;
  std::optional<Finding> underflow_;
  std::set<int64_t> sampled_steps_;
  std::set<int64_t> underflow_steps_;
};

}  // namespace detcheck
