#pragma once

#include <filesystem>

#include "probes/checks/reading/run_launcher.h"

// The checks that the commands offer. Each throws Error if it cannot run.
namespace detcheck {

// What `run` compares with besides a second run.
struct Comparison {
  std::optional<Side> side;
  Target* variant = nullptr;  // The model with other values for some keys.
  std::filesystem::path baseline;
  bool eager_forms = false;  // Of a program's compiled regions.
};

// Does the target repeat, does it stay finite, and does it match what it is compared with?
Report check_run(Target& target, const CheckOptions& options, const Comparison& comparison);

// One run, for NaN and Inf, and with `replay` for ops that vary on their own inputs.
Report check_once(Target& target, const CheckOptions& options, bool replay);

struct Recording {
  ProbeLevel probes = ProbeLevel::Gradients;
  bool replay = false;
  std::filesystem::path trace;  // A file, or a folder that several machines share.
  std::filesystem::path save;   // For the final parameters, state and results.
};

Report record_run(Target& target, const CheckOptions& options, const Recording& recording);

// Judges a trace, or a folder's traces together, as `record` does its run.
Report report_on_traces(const std::filesystem::path& path);

}  // namespace detcheck
