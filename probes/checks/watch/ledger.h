#pragma once

#include <map>

#include "probes/checks/watch/bad_step.h"

namespace detcheck {

// The findings of a job. How grave a NaN is shows only in what follows it, so some wait here for that.
class Ledger {
 public:
  // The ranks of one job are a group, and so is each process that trains alone.
  using Group = std::string;

  // Whether whatever is bad in this step follows from what has been reported. That extends the fault.
  bool is_effect(const Group& group, int64_t step);
  // Those that are new, as they now stand. `step` is the first rank's.
  std::vector<Finding> add(const Group& group, const BadStep& step, std::vector<Finding> findings);
  // Returns those that have become errors.
  std::vector<Finding> follow(const Group& group, const Vitals& vitals, int skipped_in_a_row);
  void finish(bool has_failed);

  const std::vector<Finding>& findings() const { return findings_; }

 private:
  enum class Awaits : uint8_t {
    Harm,     // An error, unless the update leaves the parameters finite.
    Update,   // A warning, unless the loss scaler never makes another.
    Failure,  // A warning, unless the job fails.
  };
  struct Pending {
    Awaits awaits = Awaits::Harm;
    size_t finding = 0;
    Group group;
    int64_t step = 0;
    int optimizer = 0;
  };

  void raise(const Pending& pending);

  std::vector<Finding> findings_;
  std::vector<Pending> pending_;
  std::map<Group, int64_t> last_bad_steps_;
};

// After so many, a loss scale that began at 65,536 is far below 1.
constexpr int kMostSkippedInARow = 24;

}  // namespace detcheck
