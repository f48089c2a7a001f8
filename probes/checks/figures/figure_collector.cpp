#include "probes/checks/figures/figure_collector.h"

#include <algorithm>
#include <unordered_set>

#include "core/base/text.h"

namespace detcheck {
namespace {

using Group = StepMap::Group;
using Marks = StepGrid::Marks;

constexpr int kMostPlaces = 1 << 17;
constexpr size_t kMostInputs = 32;
constexpr size_t kMostGraphs = 50;

Marks marks_of(const Digest& digest) {
  return StepGrid::kSeen | (digest.nans > 0 ? StepGrid::kNan : 0) | (digest.infs > 0 ? StepGrid::kInf : 0);
}

}  // namespace

class FigureCollector::RunWatcher : public Watcher {
 public:
  explicit RunWatcher(FigureCollector& figures) : figures_(figures) {}

  void on(const Event& event, Inspector* /*inspector*/) override {
    if (const Op* op = event.op()) {
      on_op(*op, event.step);
    } else if (const auto* release = event.as<Release>()) {
      writers_.erase(release->storage);
    } else if (const auto* probe = event.as<Probe>()) {
      mark(figures_.place_of(probe->name, probe->part), event.step, probe->phase,
           marks_of(probe->tensor.digest));
    } else if (const auto* loss = event.as<AbandonedLoss>()) {
      mark(figures_.place_of("loss", Part::Loss), event.step, Phase::Forward, marks_of(loss->tensor.digest));
    }
  }

 private:
  void on_op(const Op& op, int64_t step) {
    const int place = figures_.place_of(op.site);
    for (const TensorUse& read : op.reads) {
      const auto writer = writers_.find(read.storage);
      if (writer == writers_.end() || writer->second == kNoPlace || place == kNoPlace) continue;
      std::vector<int>& inputs = figures_.places_[place].inputs;
      if (writer->second != place && inputs.size() < kMostInputs &&
          std::ranges::count(inputs, writer->second) == 0)
        inputs.push_back(writer->second);
    }
    Marks marks = op.variation || op.differs_on_other_side() ? StepGrid::kVaries : 0;
    for (const TensorUse& write : op.writes) {
      // A store that a gate has shut is reported with no elements.
      if (std::ranges::count(write.shape, 0) > 0) continue;
      writers_[write.storage] = place;
      marks |= marks_of(write.digest);
    }
    // What fresh memory holds is garbage, and counts where it is read.
    if (op.site->origin != Origin::Allocation) mark(place, step, op.site->phase, marks);
  }

  // A run that resumes at a later step reports its initial values there.
  void mark(int place, int64_t step, Phase phase, Marks marks) {
    const std::vector<StepMap::Column>& columns = figures_.grid_.columns();
    const bool is_repeated =
        phase == Phase::Init && !has_begun_ && !columns.empty() && step > columns.front().first;
    has_begun_ = has_begun_ || phase != Phase::Init;
    if (!is_repeated) figures_.mark(place, step, marks);
  }

  FigureCollector& figures_;
  std::unordered_map<uint64_t, int> writers_;  // The place that wrote each storage last.
  bool has_begun_ = false;
};

void FigureCollector::watch(WatchedRun& run) {
  run.add(*watchers_.emplace_back(std::make_unique<RunWatcher>(*this)));
}

void FigureCollector::compare_probes(const WatchedRun& first, const WatchedRun& second) {
  if (first.history().empty() || second.history().empty() || first.step() != second.step()) return;
  const bool agree = first.history().back() == second.history().back();
  std::unordered_set<uint64_t> contents;
  std::unordered_set<std::string_view> names;
  for (size_t i = 0; !agree && i < second.probes().size(); ++i) {
    contents.insert(second.probes()[i].content);
    names.insert(second.probes()[i].name);
  }
  for (const ProbedTensor& probe : first.probes()) {
    const bool is_same = agree || contents.contains(probe.content);
    // A program's names may differ between runs, and a run that failed lacks the rest of its step.
    if (!is_same && first.probes().size() != second.probes().size() && !names.contains(probe.name)) continue;
    mark(place_of(probe.name, probe.part), first.step(), is_same ? StepGrid::kSame : StepGrid::kDiffers);
  }
}

void FigureCollector::compare_op(const Site* site, int64_t step, bool differs) {
  if (site->origin != Origin::Allocation)
    mark(place_of(site), step, differs ? StepGrid::kDiffers : StepGrid::kSame);
}

void FigureCollector::compare_tensor(const std::string& name, int64_t step, bool differs) {
  const auto place = by_tensor_.find(name);
  if (place != by_tensor_.end()) mark(place->second, step, differs ? StepGrid::kDiffers : StepGrid::kSame);
}

void FigureCollector::draw(Report& report) const {
  if (grid_.columns().empty()) return;
  std::set<int> blamed;
  for (size_t i = 0; i < std::min(report.findings.size(), kMostGraphs); ++i) {
    const std::vector<int> path = places_of(report.findings[i], places_);
    if (path.empty()) continue;
    report.findings[i].graph = graph_around(path, places_);
    blamed.insert(path.begin(), path.end());
  }
  StepGrid grid = grid_;
  grid.finish();
  report.map = map_of(places_, grid, std::move(blamed));
  if (is_full_) {
    report.coverage.not_seen.insert("in the map alone: nodes and tensors beyond the first " +
                                    with_commas(kMostPlaces));
  }
}

int FigureCollector::place_of(const Site* site) {
  const auto [known, is_new_site] = by_site_.try_emplace(site);
  if (!is_new_site) return known->second;
  const auto [entry, is_new] = by_node_.try_emplace({site->node, site->op, site->phase});
  constexpr std::array kGroups = {Group::Init,     Group::Input,  Group::Forward,
                                  Group::Backward, Group::Reduce, Group::Update};
  if (is_new) entry->second = add({kGroups[static_cast<size_t>(site->phase)], site->node, site});
  return known->second = entry->second;
}

int FigureCollector::place_of(const std::string& tensor, Part part) {
  if (const auto known = by_tensor_.find(tensor); known != by_tensor_.end()) return known->second;
  constexpr std::array kGroups = {Group::Loss, Group::Result, Group::Gradient, Group::Parameter,
                                  Group::State};
  const int place = add({kGroups[static_cast<size_t>(part)], tensor});
  if (place != kNoPlace) by_tensor_.emplace(tensor, place);
  return place;
}

int FigureCollector::add(Place place) {
  is_full_ = std::ssize(places_) == kMostPlaces;
  if (is_full_) return kNoPlace;
  places_.push_back(std::move(place));
  return static_cast<int>(places_.size()) - 1;
}

void FigureCollector::mark(int place, int64_t step, Marks marks) {
  if (place == kNoPlace) return;
  const auto note = [&](std::optional<int64_t>& first, Marks wanted) {
    if ((marks & wanted) != 0) first = std::min(step, first.value_or(step));
  };
  note(places_[place].first_amiss, StepGrid::kAmiss);
  note(places_[place].first_nonfinite, StepGrid::kNan | StepGrid::kInf);
  grid_.mark(place, step, marks, places_[place].group == Group::Parameter);
}

}  // namespace detcheck
