#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/events/target.h"

namespace detcheck {

class FileGuard;

// What holds for every run of a program.
struct ProgramOptions {
  FileGuard* guard = nullptr;   // Null for a real job, whose writes stand.
  bool puts_files_back = true;  // As each run ends. Otherwise that waits for a later run, or the check's end.
  std::optional<double> timeout;  // In seconds without an event.
  std::function<void(std::string_view)> on_output;
  std::function<void()> on_wait;  // Called a few times a second while the program runs.
};

// A command whose Python processes are probed. Runs share files and ports, so one that is not inspected
// runs to its end inside start(), and its events are then read back from disk.
std::unique_ptr<Target> make_live_target(std::vector<std::string> command, ProgramOptions options);

}  // namespace detcheck
