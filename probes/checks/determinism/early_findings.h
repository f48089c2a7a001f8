#pragma once

#include "probes/checks/determinism/variations.h"

namespace detcheck {

// Tells of the errors that are certain while a program is still running: a parameter that has turned to NaN,
// and an op that has varied and reached a probed tensor.
class EarlyFindings {
 public:
  explicit EarlyFindings(std::function<void(const Finding&)> tell) : tell_(std::move(tell)) {}

  void on(const Event& event);

 private:
  std::function<void(const Finding&)> tell_;
  VariationWatcher variations_;
  std::set<std::string> finite_parameters_;
  bool has_nan_ = false;
};

}  // namespace detcheck
