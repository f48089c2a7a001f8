#include "probes/bisect/delta.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

namespace detcheck {
namespace {

using Sets = std::vector<Subset>;

bool covers_one_of(const Subset& subset, const Sets& causes) {
  return std::ranges::any_of(causes,
                             [&](const Subset& cause) { return std::ranges::includes(subset, cause); });
}

TrialResult fails_if(bool fails) { return fails ? TrialResult::Fails : TrialResult::Passes; }

Sets sorted(Sets sets) {
  std::ranges::sort(sets);
  return sets;
}

// As `--vary` starts it: nothing passes, and everything has failed once.
DeltaSearch search_for_failure(size_t count, DeltaSearch::Trial trial) {
  DeltaSearch search(count, std::move(trial), {});
  search.tell({}, TrialResult::Passes);
  search.tell(all_of(count), TrialResult::Fails);
  return search;
}

TEST_CASE("one culprit among 1,000 is pinned in at most 30 trials, wherever it is") {
  for (size_t culprit = 0; culprit < 1000; culprit += 37) {
    DeltaSearch search(1000,
                       [&](const Subset& pinned) { return fails_if(!covers_one_of(pinned, {{culprit}})); },
                       {.wanted = TrialResult::Passes});
    search.tell({}, TrialResult::Fails);
    search.tell(all_of(1000), TrialResult::Passes);
    CHECK(search.minimal_sets(8) == Sets{{culprit}});
    CHECK(search.trials() <= 30);
    CHECK(search.repeats() == 1);
  }
}

TEST_CASE("causes that act together are one set, and causes that act alone are a set each") {
  for (const Sets& causes : {Sets{{1, 4, 5}}, Sets{{0}, {7}}, Sets{{0, 3}, {3, 6}, {8}}, Sets{all_of(9)}}) {
    DeltaSearch search =
        search_for_failure(9, [&](const Subset& bad) { return fails_if(covers_one_of(bad, causes)); });
    const Sets found = search.minimal_sets(8);
    CHECK(sorted(found) == causes);
    CHECK(std::ranges::is_sorted(found, {}, &Subset::size));
  }
}

TEST_CASE("an invalid trial is neither a pass nor a failure") {
  // Item 2 cannot be had without item 5.
  DeltaSearch search = search_for_failure(8, [](const Subset& bad) {
    if (covers_one_of(bad, {{2}}) && !covers_one_of(bad, {{5}})) return TrialResult::Unknown;
    return fails_if(covers_one_of(bad, {{2}}));
  });
  CHECK(search.minimal_sets(8) == Sets{{2, 5}});
  CHECK(search.unknown_trials() > 0);
}

TEST_CASE("a fault that shows in one trial of two is still narrowed down") {
  int right = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 coin(seed);
    DeltaSearch search = search_for_failure(6, [&](const Subset& bad) {
      return fails_if(covers_one_of(bad, {{1, 4}}) && coin() % 2 == 0);
    });
    right += search.minimal_sets(8) == Sets{{1, 4}} ? 1 : 0;
  }
  CHECK(right >= 190);
}

TEST_CASE("a pin is not believed on a lucky pass") {
  int right = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 coin(seed);
    DeltaSearch search(
        40, [&](const Subset& pinned) { return fails_if(!covers_one_of(pinned, {{17}}) && coin() % 2 == 0); },
        {.wanted = TrialResult::Passes});
    search.tell({}, TrialResult::Fails);
    search.tell(all_of(40), TrialResult::Passes);
    right += search.minimal_sets(8) == Sets{{17}} ? 1 : 0;
  }
  CHECK(right >= 190);
}

TEST_CASE("a search that runs out of trials gives a set that is known to fail") {
  const Sets causes = {{3, 40, 77, 90}};
  DeltaSearch search(100, [&](const Subset& bad) { return fails_if(covers_one_of(bad, causes)); },
                     {.doubts_passes = false, .most_trials = 10});
  search.tell(all_of(100), TrialResult::Fails);
  const Sets found = search.minimal_sets(1);
  REQUIRE(found.size() == 1);
  CHECK(covers_one_of(found[0], causes));
  CHECK(search.trials() == 10);
}

}  // namespace
}  // namespace detcheck
