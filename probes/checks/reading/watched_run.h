#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/events/target.h"
#include "core/report/report.h"

namespace detcheck {

// Thrown once CheckOptions::max_runs are spent, or after an interrupt. It ends a search, and what has been
// found stands.
struct NoMoreRuns {
  std::string_view cause;
};

// Throws NoMoreRuns after an interrupt.
void stop_if_interrupted();

// A check that follows one run's events.
class Watcher {
 public:
  virtual ~Watcher() = default;
  // The inspector is null if the event cannot be inspected.
  virtual void on(const Event& event, Inspector* inspector) = 0;
};

struct ProbedTensor {
  std::string name;
  Part part = Part::Parameter;
  uint64_t content = 0;  // Of its part, stream, shape and elements, and in a model its name.
  Tensor value;          // Of a parameter, where the run can show it.
};

uint64_t content_of(const TensorUse& tensor);
uint64_t content_of(const Probe& probe, Stream stream);
// By its fingerprint.
bool is_all_zero(const TensorUse& tensor);

// Fills in where and how a run's ops ran.
void describe_side(const Outcome& outcome, RunSummary& summary);

// An error at the event's step and stream, without the site's note on nondeterminism.
Finding finding_at(FindingKind kind, Site site, const Event& event);

// Hands each event of a run to its watchers, and keeps what every check needs. Read it either by events
// or by steps.
class WatchedRun : public Run {
 public:
  // Asks for the first event at once, so that a program starts now and not beside a later one.
  explicit WatchedRun(std::unique_ptr<Run> run, std::function<void(int64_t)> on_step = {})
      : run_(std::move(run)), on_step_(std::move(on_step)), ahead_(run_->next()) {}

  void add(Watcher& watcher) { watchers_.push_back(&watcher); }
  // Holds on to each step's parameters until the next step is read.
  void keep_values() { keeps_values_ = true; }

  // Otherwise a run that is interrupted throws NoMoreRuns at its end, lest it be taken for one that differs.
  void keep_if_interrupted() { is_kept_if_interrupted_ = true; }

  const Event* next() override;
  // False once there is none left.
  bool read_step();
  void read_all();

  int64_t first_step() const { return first_step_; }
  int64_t step() const { return step_; }
  const std::vector<ProbedTensor>& probes() const { return probes_; }
  std::optional<double> loss() const { return loss_; }
  // One number for each step's probes: two runs agree if these do.
  const std::vector<uint64_t>& history() const { return history_; }
  // Whether this run, which may begin later and end sooner, has gone as the other did.
  bool retraces(const WatchedRun& other) const;

  RunSummary summary() const;
  // Workers that take their work from one queue share these out by chance.
  int64_t steps_of_all_streams() const;
  Outcome outcome() const override { return run_->outcome(); }
  std::unique_ptr<Run> reread() const override { return run_->reread(); }
  // Whether updates were due, and a gate or a loss scaler skipped them all.
  bool skipped_every_update() const { return has_gate_ && coverage_.skipped_steps > 0 && !has_updated_; }
  const Coverage& coverage() const { return coverage_; }
  const std::vector<Finding>& invalid() const { return invalid_; }

 private:
  struct StreamState {
    int64_t steps = 0;
    uint64_t kept = 0;        // The step's parameters, state and results so far.
    uint64_t final_kept = 0;  // Those of its last whole step.
  };

  const Event* peek();
  void take(const Event& event);
  void take_probe(const Probe& probe, Stream stream);

  std::unique_ptr<Run> run_;
  std::function<void(int64_t)> on_step_;
  const Event* ahead_;  // Null at the end.
  bool ahead_is_taken_ = false;
  std::vector<Watcher*> watchers_;
  bool keeps_values_ = false;
  // It has shown gradients or a loss scale, as the one long step of a program does not.
  bool has_gate_ = false;
  bool has_updated_ = false;
  bool is_kept_if_interrupted_ = false;

  int64_t first_step_ = 0;
  int64_t step_ = 0;
  uint64_t initial_ = 0;  // The part of the first history that the initial values make.
  std::vector<ProbedTensor> probes_;
  std::optional<double> loss_;
  std::vector<uint64_t> history_;
  std::vector<double> losses_;
  std::vector<double> step_seconds_;
  std::map<int, StreamState> streams_;
  Coverage coverage_;
  std::vector<Finding> invalid_;
};

constexpr std::string_view kEveryUpdateSkipped =
    "every update was skipped, so nothing was trained; check more steps, so that the loss scale can fall far "
    "enough, or start it lower";

// Why nothing can be concluded from this run, or "".
std::string flaw_of(const WatchedRun& run, const RunSettings& settings);

// Is told of a check's runs and of where they differ, so as to draw them. This one ignores it all.
class ComparisonWatcher {
 public:
  virtual ~ComparisonWatcher() = default;
  virtual void watch(WatchedRun& /*run*/) {}
  // Of the step that both runs have just read.
  virtual void compare_probes(const WatchedRun& /*first*/, const WatchedRun& /*second*/) {}
  // Of two watched runs.
  virtual void compare_op(const Site* /*site*/, int64_t /*step*/, bool /*differs*/) {}
  virtual void compare_tensor(const std::string& /*name*/, int64_t /*step*/, bool /*differs*/) {}
  virtual void draw(Report& /*report*/) const {}
};

// Reads the runs side by side to their ends. Returns the first step at which the probes of any differ
// from the first run's, and how the gap between those two then grows. The figures watch them all.
std::optional<Divergence> read_in_lockstep(const std::vector<WatchedRun*>& runs,
                                           ComparisonWatcher* figures = nullptr);

}  // namespace detcheck
