#pragma once

#include <deque>
#include <optional>

#include "probes/live/child.h"
#include "probes/live/process.h"

namespace detcheck {

// One execution of the command: the events of all its probed processes, as they arrive.
class ProgramRun {
 public:
  struct Arrival {
    Process* process = nullptr;
    Event* event = nullptr;  // In place of its stream it has its lane; see StreamNumbers.
  };

  ProgramRun(const std::vector<std::string>& command, const RunSettings& settings);

  // Valid until the next call; nothing once the command has ended.
  std::optional<Arrival> next();

  const std::filesystem::path& folder() const { return child_.folder(); }
  const std::deque<Process>& processes() const { return processes_; }
  bool has_steps() const;
  Outcome outcome() const;

 private:
  // False once there is nothing more to wait for.
  bool wait_for_news();
  bool have_all_stopped() const;

  uint64_t entropy_;
  Descriptor listener_;
  Child child_;
  std::deque<Process> processes_;
  size_t turn_ = 0;
  bool killed_ = false;
  std::optional<std::string> failure_;  // Set once the command has ended.
  std::string last_ops_;                // Of the processes that died, as the end of a sentence.
};

}  // namespace detcheck
