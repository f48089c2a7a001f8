#pragma once

#include <map>
#include <set>

#include "probes/checks/nonfinite/growth.h"
#include "probes/checks/nonfinite/tracer.h"
#include "probes/checks/reading/run_launcher.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Decides which NaNs and Infs of a run matter, and gives one finding for each cause.
class NonfiniteWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;

  // Nothing more can be learnt: in every stream the parameters are bad, and so is all that follows them.
  bool is_settled() const { return !streams_.empty() && settled_ == std::ssize(streams_); }
  // Call once, when the run has ended or is settled.
  std::vector<Finding> finish(const Run& run);
  // The step before which another run may end and show the same; nothing if it takes them all.
  std::optional<int64_t> steps_needed() const { return has_doubt_ ? std::nullopt : steps_needed_; }
  // The start of the first step in which anything was amiss, if the run gave it.
  const std::shared_ptr<const Snapshot>& last_sound_state() const { return last_sound_state_; }
  // For a run that begins at `last_sound_state` of the other.
  void continue_from(const NonfiniteWatcher& earlier) { growth_.continue_from(earlier.growth_); }
  // For a run that ends before its update. A bad gradient is then taken to reach the parameters.
  void end_before_update() { ends_before_update_ = true; }
  // Whether it has passed something that only per-op probes can clear.
  bool has_doubt() const { return has_doubt_ || has_untested_skip_; }

 private:
  struct FirstSight {
    Digest digest;
    bool initial = false;
  };

  // What a loss scaler has skipped and may not cure, with the gradients of its step.
  struct Skipped {
    Arrival arrival;
    std::set<std::string> gradients;
  };
  struct StreamState {
    std::set<std::string> gradients;                              // Of the step so far.
    std::map<std::pair<bool, std::string>, Skipped> unrecovered;  // Since their last update.
    bool has_scaler = false;
    std::vector<Arrival> step;   // Whether these matter depends on how the step ends.
    std::vector<Arrival> state;  // In the last step that ended.
    std::vector<Arrival> abandoned;
    std::vector<Arrival> logged;
    std::set<std::string> state_probed;  // Since the last step ended.
    std::set<uint64_t> given;            // The fingerprints of initial values with a NaN or Inf.
    bool has_skipped = false;
    std::map<std::string, FirstSight> first_sight;
    bool has_bad_parameter = false;
    bool settled = false;
  };

  struct Cause {
    Arrival arrival;
    std::vector<std::string> tensors;
  };

  void on_probe(const Probe& probe, const Event& event, StreamState& stream);
  void on_saved(const Arrival& arrival, const Digest& digest, const StreamState& stream);
  void judge_logged(StreamState& stream);
  void judge_under_scaler(StreamState& stream, const Event& event);
  void judge_step(StreamState& stream, bool skipped);
  void keep(const Arrival& arrival);

  Tracer tracer_;
  Growth growth_;
  std::map<int, StreamState> streams_;
  int64_t settled_ = 0;
  bool ends_before_update_ = false;
  bool has_doubt_ = false;
  bool has_untested_skip_ = false;
  std::shared_ptr<const Snapshot> last_sound_state_;
  std::map<std::pair<Severity, std::string>, Cause> causes_;  // By the blamed unit.
  std::optional<int64_t> steps_needed_ = 0;
};

// The findings of a run that `watcher` has followed. Where that run left a chain or its operands unseen, and
// the budget allows, they come from one more run that is inspected.
std::vector<Finding> find_origins(RunLauncher& launcher, NonfiniteWatcher& watcher,
                                  const WatchedRun& watched);

// Reads an inspected run only as far as NaN and Inf can still tell anything.
void read_until_settled(WatchedRun& run, const NonfiniteWatcher& watcher);

}  // namespace detcheck
