#include "probes/checks/workers/races.h"

#include <doctest/doctest.h>

namespace detcheck {
namespace {

// The threads of a program, with one variable between them.
class Threads {
 public:
  Threads() { watcher.on({.what = SharedVariable{variable_.storage, "shared"}}, nullptr); }

  // Returns the storage of the value that was read.
  uint64_t read(int thread) {
    send(thread, {.reads = {variable_}, .writes = {{.storage = ++storages_, .digest = variable_.digest}}});
    return storages_;
  }
  void assign(int thread, uint64_t value, uint64_t from = 0, bool is_users = true) {
    variable_.digest.fingerprint = value;
    send(thread, {.reads = {{.storage = from}}, .writes = {variable_}, .assigns = is_users});
  }
  void hand_over(int thread) { watcher.on({.stream = {.thread = thread}, .what = Handover()}, nullptr); }

  RaceWatcher watcher{RaceWatcher::Between::Threads};

 private:
  void send(int thread, Op op) {
    op.site = intern({.node = "op"});
    watcher.on({.stream = {.thread = thread}, .what = std::move(op)}, nullptr);
  }

  TensorUse variable_{.storage = 1};
  uint64_t storages_ = 1;
};

TEST_CASE("a thread that reads back what another has overwritten is in a race") {
  Threads threads;
  threads.assign(1, 10);
  threads.assign(2, 20);
  threads.read(1);
  REQUIRE(threads.watcher.findings().size() == 1);
  CHECK(threads.watcher.findings()[0].tensors == std::vector<std::string>{"shared"});
}

TEST_CASE("threads that do not count on a variable's value are in no race") {
  Threads threads;
  SUBCASE("the bits are the same") {
    threads.assign(1, 10);
    threads.assign(2, 10);
  }
  SUBCASE("the first has handed its work over") {
    threads.assign(1, 10);
    threads.hand_over(1);
    threads.assign(2, 20);
  }
  SUBCASE("each assigns what it worked out from the variable, from its first use on") {
    const uint64_t first = threads.read(1);
    const uint64_t second = threads.read(2);
    threads.assign(1, 10, first);
    threads.assign(2, 20, second);
  }
  SUBCASE("an optimizer assigns it") {
    threads.read(1);
    threads.assign(1, 10, 0, false);
    threads.assign(2, 20, 0, false);
  }
  threads.read(1);
  CHECK(threads.watcher.findings().empty());
  CHECK(threads.watcher.has_shared());
}

TEST_CASE("updates under a lock depend on the threads' order") {
  Threads threads;
  threads.assign(0, 10, threads.read(0));
  threads.assign(1, 20, threads.read(1));
  CHECK(threads.watcher.stale().empty());
  SUBCASE("the main thread and a worker alternate") { threads.assign(0, 30, threads.read(0)); }
  SUBCASE("one worker happens to follow another") { threads.assign(2, 30, threads.read(2)); }
  CHECK(threads.watcher.stale() == std::set<std::string>{"shared"});
  CHECK(threads.watcher.findings().empty());
}

}  // namespace
}  // namespace detcheck
