#include "probes/checks/reading/ranks.h"

#include <doctest/doctest.h>

#include "probes/checks/workers/replicas.h"

namespace detcheck {
namespace {

TEST_CASE("the ranks that were not seen are listed in runs") {
  CHECK(unseen_ranks_in_words({.count = 2, .seen = {0, 1}}).empty());
  CHECK(unseen_ranks_in_words({.count = 2, .seen = {1}}) == "rank 0 of 2");
  CHECK(unseen_ranks_in_words({.count = 9, .seen = {2, 3, 5}}) == "ranks 0 to 1, 4, 6 to 8 of 9");
}

TEST_CASE("the replica that is blamed is the one that differs from most") {
  for (int odd = 0; odd < 3; ++odd) {
    ReplicaWatcher watcher;
    for (int rank = 0; rank < 3; ++rank) {
      const Probe probe{.name = "weight", .tensor = {.digest = {rank == odd ? 1U : 2U}}, .replica = 0};
      watcher.on({{rank}, 4, probe}, nullptr);
    }
    const Finding finding = watcher.finish().value();
    CHECK(std::pair(finding.stream, finding.step) == std::pair(odd, int64_t{4}));
  }
}

}  // namespace
}  // namespace detcheck
