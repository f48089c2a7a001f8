#pragma once

#include "probes/live/program_run.h"
#include "probes/live/streams.h"

namespace detcheck {

// Lets the program run to its end, with each stream's events going to a temporary file. The result
// reads those back step by step, and stream by stream within a step.
std::unique_ptr<Run> spool(std::unique_ptr<ProgramRun> program, StreamNumbers& numbers,
                           const RunSettings& settings);

}  // namespace detcheck
