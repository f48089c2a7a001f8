#include "probes/checks/reading/lockstep.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

namespace detcheck {
namespace {

// The tensors of each run's step that the other lacks, in the order they were probed.
std::vector<std::string> differing_tensors(const WatchedRun& first, const WatchedRun& second) {
  std::vector<std::string> names;
  std::set<std::string> named;
  for (const auto& [run, other] : {std::pair{&first, &second}, std::pair{&second, &first}}) {
    std::multiset<uint64_t> contents;
    for (const ProbedTensor& probe : other->probes()) contents.insert(probe.content);
    for (const ProbedTensor& probe : run->probes()) {
      if (const auto same = contents.find(probe.content); same != contents.end()) {
        contents.erase(same);
      } else if (named.insert(probe.name).second) {
        names.push_back(probe.name);
      }
    }
  }
  return names;
}

double gap_between(double a, double b) {
  return a == b || (std::isnan(a) && std::isnan(b)) ? 0 : std::abs(a - b);
}

GapPoint gap_of(const WatchedRun& first, const WatchedRun& second) {
  GapPoint point{first.step()};
  const std::optional<double> first_loss = first.loss();
  const std::optional<double> second_loss = second.loss();
  if (first_loss && second_loss) point.loss = gap_between(*first_loss, *second_loss);
  for (size_t i = 0; i < std::min(first.probes().size(), second.probes().size()); ++i) {
    const Tensor& a = first.probes()[i].value;
    const Tensor& b = second.probes()[i].value;
    if (!a.has_storage() || !b.has_storage() || a.shape() != b.shape() || a.dtype() != b.dtype()) continue;
    const Difference difference = difference_of(a, b);
    point.parameters =
        std::max(gap_between(difference.first, difference.second), point.parameters.value_or(0));
  }
  return point;
}

}  // namespace

std::optional<Divergence> read_in_lockstep(const std::vector<WatchedRun*>& runs, ComparisonWatcher* figures) {
  for (WatchedRun* run : runs) {
    run->keep_values();
    if (figures != nullptr) figures->watch(*run);
  }
  const WatchedRun& first = *runs.front();
  const WatchedRun* parted = nullptr;
  Divergence divergence;
  for (bool more = true; more;) {
    more = false;
    for (WatchedRun* run : runs) more = run->read_step() || more;
    for (size_t i = 1; figures != nullptr && i < runs.size(); ++i) figures->compare_probes(first, *runs[i]);
    for (const WatchedRun* run : runs) {
      const bool as_long = run->history().size() == first.history().size();
      if (parted != nullptr ||
          (as_long && (first.history().empty() || run->history().back() == first.history().back()))) {
        continue;
      }
      parted = run;
      divergence.step = std::max(run->step(), first.step());
      if (as_long) divergence.tensors = differing_tensors(first, *run);
    }
    if (parted == nullptr || parted->step() != first.step()) continue;
    // Steps ever further apart, and the last.
    const auto since = static_cast<uint64_t>(first.step() - divergence.step);
    const bool is_new = divergence.growth.empty() || divergence.growth.back().step != first.step();
    if (is_new && (since == 0 || std::has_single_bit(since) || !more)) {
      divergence.growth.push_back(gap_of(first, *parted));
    }
  }
  return parted != nullptr ? std::optional(divergence) : std::nullopt;
}

}  // namespace detcheck
