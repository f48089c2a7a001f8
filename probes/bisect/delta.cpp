#include "probes/bisect/delta.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <set>

namespace detcheck {
namespace {

constexpr int kConfirmations = 3;
constexpr int kRateSamples = 12;
constexpr int kMostRepeats = 60;
constexpr double kMissedShare = 0.002;  // Of the trials that could fail.

Subset joined(Subset a, const Subset& b, size_t count) {
  a.insert(a.end(), b.begin(), b.begin() + static_cast<int64_t>(count));
  std::ranges::sort(a);
  return a;
}

Subset without(Subset items, const Subset& dropped) {
  std::erase_if(items, [&](size_t item) { return std::ranges::binary_search(dropped, item); });
  return items;
}

}  // namespace

Subset all_of(size_t count) {
  Subset items(count);
  std::iota(items.begin(), items.end(), 0);
  return items;
}

void DeltaSearch::tell(const Subset& subset, TrialResult result) {
  Tally& tally = tallies_[subset];
  ++trials_;
  tally.failures += result == TrialResult::Fails ? 1 : 0;
  tally.passes += result == TrialResult::Passes ? 1 : 0;
  tally.is_unknown = tally.is_unknown || result == TrialResult::Unknown;
  unknown_ += result == TrialResult::Unknown ? 1 : 0;
}

bool DeltaSearch::sample(const Subset& subset) {
  if (ran_out()) return false;
  tell(subset, trial_(subset));
  return true;
}

// An unknown result, like one that there was no trial left for, is never the wanted one.
bool DeltaSearch::holds(const Subset& subset, int least_passes) {
  const Tally& tally = tallies_[subset];
  while (tally.failures == 0 && !tally.is_unknown && tally.passes < std::max(repeats_, least_passes)) {
    if (!sample(subset)) return false;
  }
  if (tally.failures > 0 && tally.passes > 0) measure_flakiness(subset);
  if (tally.failures > 0) return rules_.wanted == TrialResult::Fails;
  return !tally.is_unknown && rules_.wanted == TrialResult::Passes;
}

void DeltaSearch::measure_flakiness(const Subset& failing) {
  const Tally& tally = tallies_[failing];
  const auto made = [&] { return tally.failures + tally.passes; };
  while (made() < (tally.passes > 0 ? kRateSamples : kConfirmations) && !tally.is_unknown &&
         sample(failing)) {
  }
  if (tally.passes == 0) return;
  // On the low side, since the sample is small.
  const double rate = 0.6 * tally.failures / (made() + 1);
  const auto needed = static_cast<int>(std::ceil(std::log(kMissedShare) / std::log(1 - rate)));
  repeats_ = std::clamp(needed, repeats_, kMostRepeats);
}

// The last item of the shortest prefix that does it is needed, and nothing after that item is. So each needed
// item costs one binary search, whether it acts alone or with others.
Subset DeltaSearch::narrow(Subset candidates) {
  Subset needed;
  while (!candidates.empty() && !holds(needed)) {
    size_t too_short = 0;
    size_t enough = candidates.size();
    while (enough - too_short > 1 && !ran_out()) {
      const size_t middle = std::midpoint(too_short, enough);
      (holds(joined(needed, candidates, middle)) ? enough : too_short) = middle;
    }
    if (ran_out()) return joined(needed, candidates, enough);
    needed = joined(needed, {candidates[enough - 1]}, 1);
    candidates.resize(enough - 1);
  }
  return needed;
}

Subset DeltaSearch::minimize(const Subset& items) {
  const int passes = rules_.doubts_passes ? kConfirmations : 1;
  for (;;) {
    const int believed = repeats_;
    Subset found = narrow(items);
    // An unknown trial, or an item that undoes another's effect, can leave one too many.
    for (size_t i = 0; i < found.size();) {
      const Subset fewer = without(found, {found[i]});
      const bool is_enough = holds(fewer, rules_.wanted == TrialResult::Fails ? passes : 1);
      if (is_enough) found = fewer;
      i = is_enough ? 0 : i + 1;
    }
    if (rules_.doubts_passes && rules_.wanted == TrialResult::Passes) holds(found, passes);
    if (rules_.doubts_passes && tallies_[found].failures > 0) measure_flakiness(found);
    // Otherwise a pass that it rested on has turned out to be luck.
    if (repeats_ == believed || ran_out()) return found;
  }
}

// Any other set lacks an item of each one found so far.
std::vector<Subset> DeltaSearch::minimal_sets(size_t most) {
  const Subset everything = all_of(count_);
  const Subset failing = rules_.wanted == TrialResult::Fails ? everything : Subset();
  if (rules_.doubts_passes && tallies_[failing].failures > 0) measure_flakiness(failing);

  std::vector<Subset> sets;
  std::set<Subset> tried;
  for (std::deque<Subset> exclusions(1); !exclusions.empty() && sets.size() < most; exclusions.pop_front()) {
    const Subset excluded = exclusions.front();
    if (!tried.insert(excluded).second) continue;
    auto known = std::ranges::find_if(sets, [&](const Subset& set) { return without(set, excluded) == set; });
    if (known == sets.end()) {
      const Subset rest = without(everything, excluded);
      if (!excluded.empty() && !holds(rest)) continue;
      const Subset found = minimize(rest);
      if (!excluded.empty() && !holds(found)) continue;
      known = sets.insert(sets.end(), found);
    }
    for (const size_t item : *known) exclusions.push_back(joined(excluded, {item}, 1));
  }
  std::ranges::stable_sort(sets, {}, &Subset::size);
  return sets;
}

}  // namespace detcheck
