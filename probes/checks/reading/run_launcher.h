#pragma once

#include <filesystem>
#include <functional>

#include "probes/checks/reading/kernel_launch_log.h"
#include "probes/checks/reading/pairing.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

struct Progress {
  int run = 0;  // Counted from 1.
  std::string_view purpose;
  std::optional<int64_t> step;  // Nothing when the run is about to start.
  bool is_trial = false;        // Of a search, which may take several runs.
};

struct CheckOptions {
  RunSettings settings;  // The side, steps and window of every run.
  int runs = 2;
  bool verify = true;
  bool provoke = true;
  bool bitwise = false;
  bool writes_reproducers = true;
  bool needs_all_ranks = true;  // Otherwise those on other machines are only listed as not seen.
  std::optional<int> max_runs;
  std::filesystem::path out;
  std::function<void(const Progress&)> progress;
  std::function<void(const Finding&)> on_finding;  // As soon as each is known; it may be told twice.
  std::function<void()> before_each;
};

// Starts the runs of one check, and counts what they cover.
class RunLauncher {
 public:
  RunLauncher(Target& target, const CheckOptions& options,
              std::unique_ptr<ComparisonWatcher> figures = std::make_unique<ComparisonWatcher>())
      : target_(&target), options_(&options), figures_(std::move(figures)) {}

  Abilities abilities() const { return target_->abilities(); }
  Target& target() const { return *target_; }
  const CheckOptions& options() const { return *options_; }
  RunSettings settings(ProbeLevel probes, const Pins& pins = {}) const;

  // `other` is another target than the check's own.
  WatchedRun start(const RunSettings& settings, std::string_view purpose, Target* other = nullptr);
  // Adds a run that has been read.
  void count(const WatchedRun& run);
  void announce(const std::vector<Finding>& findings) const;
  // From every run that starts after this.
  void hide(const std::set<std::string>& files);
  // Whether a run has shown that no number of them could give a verdict.
  bool is_futile() const { return is_futile_; }
  bool hides_files() const { return !hidden_files_.empty(); }
  KernelLaunchLog& launches() { return launches_; }
  ComparisonWatcher& figures() { return *figures_; }
  // Adds what all the runs covered, and what the target says of itself, and puts errors first.
  void complete(Report& report) const;
  // The probes of each step of one more run, for comparing with another's. Empty if it failed.
  std::vector<uint64_t> history_of(const RunSettings& settings, std::string_view purpose);
  // Compares two more runs op by op.
  Pairing pair(const RunSettings& first, const RunSettings& second, Target* other = nullptr);
  Pairing pair(WatchedRun& first_run, const RunSettings& second, Target* other = nullptr);

 private:
  Target* target_;
  const CheckOptions* options_;
  std::unique_ptr<ComparisonWatcher> figures_;
  std::set<std::string> hidden_files_;
  int64_t steps_ = 0;  // Of the first run.
  bool skipped_every_update_ = false;
  bool is_futile_ = false;
  Ranks ranks_;  // Of the first run.
  Coverage coverage_;
  KernelLaunchLog launches_;
};

}  // namespace detcheck
