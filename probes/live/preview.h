#pragma once

#include <map>

#include "probes/live/program_run.h"

namespace detcheck {

// The temporary trace of one lane of a process; see StreamNumbers.
std::filesystem::path spool_path(const ProgramRun& program, const Process& process, int lane);

// Follows the temporary traces as they grow, for RunSettings::on_step and RunSettings::preview. It shows
// the first process of each rank that takes a step, and each step once all ranks have ended it.
class Preview {
 public:
  Preview(const ProgramRun& program, const RunSettings& settings) : program_(program), settings_(settings) {}

  // After the step is in the process's trace.
  void step_ended(const Process& process, int64_t step);

 private:
  struct Rank {
    const Process* process = nullptr;
    int64_t steps = 0;
    std::unique_ptr<Run> events;
  };

  void show_step();

  const ProgramRun& program_;
  const RunSettings& settings_;
  std::map<int, Rank> ranks_;
  int64_t shown_ = 0;
};

}  // namespace detcheck
