#pragma once

#include <algorithm>

#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Warns of a run that stays finite and yet stops learning: its loss scale keeps falling, or its weights
// no longer change.
class LearningWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;
  std::optional<Finding> finding() const;

 private:
  // The steps since the weights last changed.
  struct Pause {
    int64_t first_step = 0;
    int64_t steps = 0;
    int64_t skipped = 0;
    double loss_sum = 0;
  };

  void on_probe(const Probe& probe);
  void end_step(StepEnd::Update update, int64_t step);
  std::optional<Finding> falling_scale() const;
  std::optional<Finding> stalled_weights() const;

  std::optional<int> stream_;        // The first that trains stands for all.
  std::optional<uint64_t> weights_;  // In this step so far.
  std::optional<uint64_t> last_weights_;
  bool is_initial_ = false;
  bool has_optimizer_ = false;
  bool has_changed_ = false;
  bool is_finite_ = true;
  std::optional<double> first_loss_;
  double loss_ = 0;
  Pause pause_;
  int64_t longest_pause_ = 0;

  std::optional<double> scale_;
  double working_scale_ = 0;  // The highest at which an update was made.
  int64_t working_step_ = 0;
};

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

// All the warnings that come before a NaN.
class EarlyWarnings {
 public:
  void watch(WatchedRun& run) {
    run.add(range_);
    run.add(learning_);
  }

  // Values that have gone on to overflow need no warning.
  void add_to(std::vector<Finding>& findings) const {
    const bool has_overflowed = std::ranges::any_of(findings, [](const Finding& finding) {
      return finding.kind == FindingKind::Nonfinite && finding.severity == Severity::Error;
    });
    for (const Finding& finding : range_.findings()) {
      if (!has_overflowed || finding.kind != FindingKind::NearOverflow) findings.push_back(finding);
    }
    if (const std::optional<Finding> finding = learning_.finding()) findings.push_back(*finding);
  }

 private:
  RangeWatcher range_;
  LearningWatcher learning_;
};

}  // namespace detcheck
