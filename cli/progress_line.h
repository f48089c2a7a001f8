#pragma once

#include <chrono>

#include "probes/checks/runner.h"

namespace detcheck {

// Tells standard error how long work is going: on a terminal in one line that is redrawn and then cleared,
// and elsewhere in a line for each run.
class ProgressLine {
 public:
  // A program is announced at once, since its first step may be minutes away.
  explicit ProgressLine(bool live);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  void show(const Progress& progress);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  bool live_;
  bool on_terminal_;
  bool drawn_ = false;
  int announced_ = 0;
  Clock::time_point due_;
};

}  // namespace detcheck
