#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <vector>

namespace detcheck {

enum class TrialResult : uint8_t { Fails, Passes, Unknown };

using Subset = std::vector<size_t>;  // Ascending.

// Delta debugging: finds the fewest of some items that make a trial fail, or that make it pass. One failure
// is proof, but a flaky fault may hide, so a pass is believed only once it has repeated often enough.
class DeltaSearch {
 public:
  using Trial = std::function<TrialResult(const Subset&)>;

  struct Rules {
    TrialResult wanted = TrialResult::Fails;
    bool doubts_passes = true;
    int most_trials = std::numeric_limits<int>::max();  // After which it gives the smallest set so far.
  };

  DeltaSearch(size_t count, Trial trial, Rules rules)
      : count_(count), trial_(std::move(trial)), rules_(rules) {}

  // Adds a trial that the caller has made.
  void tell(const Subset& subset, TrialResult result);
  // The sets that each have the wanted result and lose it without any one item, smallest first. All the items
  // together must have it. It looks for at most `most` sets.
  std::vector<Subset> minimal_sets(size_t most);

  int trials() const { return trials_; }
  int unknown_trials() const { return unknown_; }
  // How often a pass had to repeat; 1 unless the fault is flaky.
  int repeats() const { return repeats_; }
  bool ran_out() const { return trials_ >= rules_.most_trials; }

 private:
  struct Tally {
    int failures = 0;
    int passes = 0;
    bool is_unknown = false;
  };

  bool sample(const Subset& subset);
  bool holds(const Subset& subset, int least_passes = 1);
  void measure_flakiness(const Subset& failing);
  Subset narrow(Subset candidates);
  Subset minimize(const Subset& items);

  size_t count_;
  Trial trial_;
  Rules rules_;
  std::map<Subset, Tally> tallies_;
  int trials_ = 0;
  int unknown_ = 0;
  int repeats_ = 1;
};

Subset all_of(size_t count);

}  // namespace detcheck
