#pragma once

#include <map>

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

  // One parameter of a 16-bit type. Its pauses count the updates that gave it a gradient.
  struct NarrowParameter {
    uint64_t content = 0;
    DType dtype = DType::BFloat16;
    Pause pause;
    int64_t longest_pause = 0;
  };

  void on_narrow_parameter(const Probe& probe, int64_t step);
  std::optional<Finding> stalled_parameters() const;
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

  std::set<std::string> pulled_;  // The parameters whose gradient in this step is finite and not 0.
  std::map<std::string, NarrowParameter> narrow_;
  std::optional<double> scale_;
  double working_scale_ = 0;  // The highest at which an update was made.
  int64_t working_step_ = 0;
};

}  // namespace detcheck
