#pragma once

#include <filesystem>

#include "probes/checks/reading/run_launcher.h"

namespace detcheck {

// Adds to the environment what a later comparison must know of how the run was probed.
Outcome with_settings(Outcome outcome, const RunSettings& settings, const Target& target);

// Of a trace's outcome.
bool is_of_model(const Outcome& outcome);

// A saved trace that a run must match bit for bit. It is opened first, so that a bad one costs no run.
class Baseline {
 public:
  explicit Baseline(const std::filesystem::path& path);
  void compare(RunLauncher& launcher, Report& report);

 private:
  WatchedRun trace_;
};

// Each is a trace, or a folder with those of one job.
Report diff_traces(const std::filesystem::path& first, const std::filesystem::path& second);

}  // namespace detcheck
