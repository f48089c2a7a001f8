#pragma once

#include <vector>

#include "probes/checks/determinism/compared_runs.h"

namespace detcheck {

// For Coverage::not_seen. A few coin flips may fall alike by chance.
std::string other_draws_of(const Pin& seed);

// Of runs that differ although no op was found at fault.
Finding unexplained(const Divergence& divergence);

// Names every source of nondeterminism: pins those it has seen, runs again, and goes on until the runs
// agree. Then it shows that the check still fails without the pins.
class Search {
 public:
  // Where the order of threads makes the runs differ, only what replays show is pursued.
  Search(RunLauncher& launcher, const ComparedRuns& first, bool order_differs = false)
      : launcher_(launcher), first_(first), order_differs_(order_differs) {}

  // Adds its findings, and what it learnt of the runs, to the report.
  void run(Report& report);
  // Under which the target repeats; nothing if none were found.
  std::optional<Pins> working_pins() const { return repeats_ ? std::optional(pins_) : std::nullopt; }

 private:
  struct Source {
    Culprit culprit;
    Pins pins;
    std::vector<ChainLink> chain;
  };

  void pin_until_runs_agree();
  bool explain_by_seeds(const ComparedRuns& compared);
  void explain(const ComparedRuns& compared);
  void explain_by_elimination(const ComparedRuns& compared);
  void try_remedies(const ComparedRuns& compared, const Pairing& pairing);
  bool control_fails();
  // Whether it had varied on replay, and no longer did once it was pinned.
  bool is_cured(const Source& source) const;
  Pairing pair(const ComparedRuns& compared, const Pins& pins);
  // Adds the culprits that are no op's own result.
  void blame(const Pairing& pairing, const Pins& pins);
  void add(const Culprit& culprit, Pins pins, const std::vector<ChainLink>& chain = {});
  Finding finding_for(const Source& source) const;

  RunLauncher& launcher_;
  const ComparedRuns& first_;
  bool order_differs_;
  Report* report_ = nullptr;
  std::vector<Source> sources_;
  std::vector<Finding> reproduced_;
  Pins pins_;
  Pins tried_pins_;  // Those of the latest round that ran to its end, with the culprits that were left in it.
  std::set<std::string> left_;
  std::set<std::string> varied_in_control_;
  std::optional<Divergence> unexplained_;  // Of the latest round, until a source is seen.
  bool repeats_ = false;
  bool doubts_probes_ = false;  // While it is open whether they changed the result.
  bool probes_interfere_ = false;
  bool verified_ = false;
  std::optional<double> time_ratio_;
};

}  // namespace detcheck
