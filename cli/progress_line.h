#pragma once

#include <chrono>

#include "probes/checks/reading/run_launcher.h"
#include "reports/secrets.h"

namespace detcheck {

// Tells standard error how long work is going: on a terminal in one line that is redrawn and then cleared,
// and elsewhere in a line for each run and for each long wait.
class ProgressLine {
 public:
  // A program is announced at once, since its first step may be minutes away.
  ProgressLine(bool is_program, const Secrets& secrets);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  void show(const Progress& progress);
  // If that is due, with the time so far.
  void redraw();
  void say(const std::string& sentence);
  // Once for each finding, unless the report is about to follow anyway.
  void announce(const Finding& finding);
  // Shows what the program has printed, a line at a time.
  void pass_on(std::string_view output);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  void erase();
  void pass_on_held(size_t size);

  bool is_program_;
  const Secrets& secrets_;
  bool on_terminal_;
  bool is_drawn_ = false;
  Progress progress_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_;
  std::set<std::string> announced_;
  std::vector<std::string> unsaid_;
  std::string held_output_;  // A secret may straddle two reads.
};

}  // namespace detcheck
