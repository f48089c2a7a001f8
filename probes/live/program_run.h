#pragma once

#include <chrono>
#include <deque>
#include <optional>

#include "probes/live/child.h"
#include "probes/live/files/interception.h"
#include "probes/live/live_target.h"
#include "probes/live/process.h"
#include "probes/live/shutdown.h"

namespace detcheck {

// One execution of the command: the events of all its probed processes, as they arrive.
class ProgramRun {
 public:
  struct Arrival {
    Process* process = nullptr;
    Event* event = nullptr;  // Without its rank; see StreamNumbers.
  };

  ProgramRun(const std::vector<std::string>& command, const RunSettings& settings, ProgramOptions options);
  ProgramRun(const ProgramRun&) = delete;
  ProgramRun& operator=(const ProgramRun&) = delete;
  // Ends a program that is still running, and waits for that.
  ~ProgramRun();

  // Valid until the next call; nothing once the command has ended.
  std::optional<Arrival> next();

  const std::filesystem::path& folder() const { return child_->folder(); }
  const std::deque<Process>& processes() const { return processes_; }
  bool has_steps() const;
  Outcome outcome() const;

 private:
  using Clock = std::chrono::steady_clock;

  // False once there is nothing more to wait for.
  bool wait_for_news();
  // False if nothing came in that time.
  bool take_news(std::chrono::milliseconds patience);
  void end_if_due();
  // `failure` is "" if the run has done all that was wanted of it.
  void end_early(std::string failure);
  void settle_files();
  bool have_all_stopped() const;

  ProgramOptions options_;
  uint64_t entropy_;
  Descriptor listener_;
  std::optional<Interception> interception_;
  std::optional<Child> child_;
  std::deque<Process> processes_;
  size_t turn_ = 0;
  Clock::time_point last_progress_ = Clock::now();
  std::chrono::duration<double> silence_{};

  std::optional<Shutdown> shutdown_;
  std::optional<std::string> early_end_;  // Its failure, if detcheck ended the program.
  std::string output_before_end_;
  std::string last_ops_;  // Of the processes that died or hung, as the end of a sentence.
  bool is_over_ = false;
  std::set<std::string> undone_writes_;
};

}  // namespace detcheck
