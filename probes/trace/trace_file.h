#pragma once

#include <filesystem>
#include <memory>

#include "core/events/target.h"

namespace detcheck {

// Streams a run's events to a versioned, compressed file. Each step is on disk once it has ended, and an
// older file at the path stays until then. Throws Error if the file cannot be written.
class TraceWriter {
 public:
  explicit TraceWriter(const std::filesystem::path& path);
  TraceWriter(const TraceWriter&) = delete;
  TraceWriter& operator=(const TraceWriter&) = delete;
  ~TraceWriter();

  // What is known before the first event, so that a trace that is cut short still has its environment.
  void begin(const Outcome& outcome);
  void write(const Event& event);
  // Without this, the trace reads as cut short.
  void finish(const Outcome& outcome);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Whether the file begins as a trace does.
bool is_trace(const std::filesystem::path& path);

// Replays a trace in memory that does not grow with it. One that was cut short ends at its last whole
// step, and says so in Outcome::failure.
// Throws Error for a file that is no trace, or a damaged one.
std::unique_ptr<Run> open_trace(const std::filesystem::path& path);

}  // namespace detcheck
