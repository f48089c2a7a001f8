#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "probes/live/child.h"
#include "probes/live/files/interception.h"
#include "probes/live/files/leftover_reads.h"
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
  // How many ranks are under this command, as far as is known yet.
  int own_ranks() const;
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
  // Those ranks that have made themselves known.
  bool have_known_ranks_finished() const;
  Ranks ranks() const;
  std::string refusal() const;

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
  std::optional<LeftoverReads> leftover_reads_;
  LeftoverReads::Files made_files_;
};

// Gives each training process the same stream in every run of a target: its rank, if that is free. A thread
// that takes steps of its own has a thread stream above 0, and gets a number too.
class StreamNumbers {
 public:
  // `taken` holds the streams of the run so far, and gains this one.
  int assign(const Process::State& process, int thread_stream, std::set<int>& taken) {
    const auto known = by_name_.find({process.hello.name, thread_stream});
    int stream =
        known != by_name_.end() ? known->second : process.hello.rank + thread_stream * process.hello.ranks;
    while (!taken.insert(stream).second) ++stream;
    by_name_.try_emplace({process.hello.name, thread_stream}, stream);
    has_seen_steps_ = has_seen_steps_ || process.has_steps;
    return stream;
  }

  bool has_seen_steps() const { return has_seen_steps_; }

 private:
  std::map<std::pair<std::string, int>, int> by_name_;
  bool has_seen_steps_ = false;
};

inline Event stepless_process_unseen() { return {.what = Unseen{"processes that took no training step"}}; }

// Lets the program run to its end, with each stream's events going to a temporary file. The result
// reads those back step by step, and stream by stream within a step.
std::unique_ptr<Run> spool(std::unique_ptr<ProgramRun> program, StreamNumbers& numbers,
                           const RunSettings& settings);

}  // namespace detcheck
