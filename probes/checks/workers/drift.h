#pragma once

#include <map>
#include <unordered_map>

#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Finds the tensors that a program's ranks begin with alike and then hold differently, and the ops that part
// them. It needs a run that gives its events step by step, and for the ops, per-op probes.
class DriftWatcher : public Watcher {
 public:
  void on(const Event& event, Inspector* inspector) override;

  // Call once, at the end. One for each line that parts tensors which are not known to be replicas.
  std::vector<Finding> finish();
  // Gives a finding about known replicas the line that parted the first of them.
  void add_line(Finding& finding) const;

 private:
  struct Write {
    const Site* site = nullptr;
    uint64_t content = 0;
  };
  // One rank's tensor at one probe.
  struct Copy {
    uint64_t content = 0;
    uint64_t made_as = 0;
    std::vector<Write> writes;  // In this step.
  };
  using Copies = std::map<int, Copy>;
  struct Parting {
    int64_t step = 0;
    int first = 0;  // A rank that holds what most do, and one that does not.
    int second = 0;
    const Site* site = nullptr;
    bool was_updated_alike = false;
  };
  struct Tracked {
    Sharing sharing = Sharing::Own;
    bool is_parameter = false;
    Copies initial;
    Copies latest;
    std::optional<bool> began_alike;
    uint64_t content = 0;  // Most ranks', at the last look.
    bool has_changed = false;
    bool was_updated_alike = false;
    bool has_rejoined = false;
    std::optional<Parting> parting;
  };

  void judge_step();
  void judge(Tracked& tensor) const;
  static const Site* first_to_differ(const Copy& a, const Copy& b);

  int64_t step_ = 0;
  std::unordered_map<uint64_t, std::vector<Write>> writes_;  // By storage.
  std::map<std::string, Tracked> tensors_;
};

}  // namespace detcheck
