#include "kernels/cpu/thread_pool.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <stdexcept>

namespace detcheck {

TEST_CASE("each task runs once, in job after job") {
  cpu::ThreadPool pool(4);
  int wrong = 0;
  for (int job = 0; job < 3000; ++job) {
    std::vector<std::atomic<int>> runs(job % 23);
    pool.run(std::ssize(runs), [&](int64_t task) { ++runs[task]; });
    wrong += std::ranges::count_if(runs, [](const std::atomic<int>& count) { return count != 1; });
  }
  CHECK(wrong == 0);
}

TEST_CASE("tasks really run side by side") {
  cpu::ThreadPool pool(3);
  std::atomic<int> arrived = 0;
  pool.run(3, [&](int64_t) {
    ++arrived;
    while (arrived < 3) std::this_thread::yield();
  });
  CHECK(arrived == 3);
}

TEST_CASE("a task's exception reaches the caller, and the pool carries on") {
  cpu::ThreadPool pool(3);
  const auto fail_once = [](int64_t task) {
    if (task == 5) throw std::runtime_error("five");
  };
  CHECK_THROWS_WITH(pool.run(9, fail_once), "five");
  CHECK_NOTHROW(pool.run(5, fail_once));
}

}  // namespace detcheck
