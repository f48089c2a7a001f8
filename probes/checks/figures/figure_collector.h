#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "probes/checks/figures/layout.h"
#include "probes/checks/figures/step_grid.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {

// Collects what a report draws: the map of steps against nodes and tensors, and which op read which. It
// decides nothing, and what several runs show of one step is added together.
class FigureCollector : public ComparisonWatcher {
 public:
  // Notes the run's NaNs, Infs and ops that vary, and its graph.
  void watch(WatchedRun& run) override;
  void compare_probes(const WatchedRun& first, const WatchedRun& second) override;
  void compare_op(const Site* site, int64_t step, bool differs) override;
  void compare_tensor(const std::string& name, int64_t step, bool differs) override;

  // Gives the report its map, and its first findings their graphs.
  void draw(Report& report) const override;

 private:
  class RunWatcher;
  static constexpr int kNoPlace = -1;

  int place_of(const Site* site);
  int place_of(const std::string& tensor, Part part);
  int add(Place place);
  void mark(int place, int64_t step, StepGrid::Marks marks);

  Places places_;
  std::unordered_map<const Site*, int> by_site_;
  std::map<std::tuple<std::string_view, std::string_view, Phase>, int> by_node_;
  std::unordered_map<std::string, int> by_tensor_;
  StepGrid grid_;
  bool is_full_ = false;
  std::vector<std::unique_ptr<Watcher>> watchers_;
};

}  // namespace detcheck
