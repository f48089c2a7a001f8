#pragma once

#include <optional>

#include "core/backend/backend.h"
#include "core/events/target.h"

namespace detcheck {

// Tells a device's profiler which step, phase and node a run is in, and keeps what each op launched.
class RunProfile {
 public:
  // It lasts while one op is queued.
  class Scope {
   public:
    explicit Scope(Profiler* profiler) : profiler_(profiler) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (profiler_ != nullptr) profiler_->end_op();
    }

   private:
    Profiler* profiler_;
  };

  // Without a profiler it does nothing.
  RunProfile(Profiler* profiler, bool lists_launches)
      : profiler_(profiler), lists_launches_(lists_launches) {}
  RunProfile(const RunProfile&) = delete;
  RunProfile& operator=(const RunProfile&) = delete;
  ~RunProfile() { end_step(); }

  [[nodiscard]] Scope enter(const Site* site, int64_t step);
  // Call it when the device has finished, and before another run may use the device.
  void collect();
  void end_step();

  const Launches& launches() const { return launches_; }

 private:
  Profiler* profiler_;
  bool lists_launches_;
  int64_t step_ = 0;
  Phase phase_ = Phase::Init;
  std::optional<uint64_t> step_range_;
  std::optional<uint64_t> phase_range_;
  std::vector<const Site*> tagged_;  // The sites of the tags since the last collection, from 1 on.
  Launches launches_;
};

}  // namespace detcheck
