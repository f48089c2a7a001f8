#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/math/order.h"
#include "kernels/common/lend_threads.h"

namespace detcheck::cpu {

// Runs numbered tasks on the calling thread and on workers, which start when first needed. Each thread begins
// with its own share of a job, so one kernel's results are in the cache of the core that reads them next, and
// then takes what is left of the others. The caller never waits for a worker that has not taken a task, so a
// machine with fewer cores than threads loses little. Every task runs in the default floating-point mode.
class ThreadPool {
 public:
  explicit ThreadPool(int threads, LendThreads lender = nullptr)
      : threads_(threads), lender_(lender), shares_(std::min(threads, kMostShares)) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls `task(0)` to `task(count - 1)`, and rethrows an exception of one of them. One caller at a
  // time, and never from a task.
  template <class Task>
  void run(int64_t count, const Task& task) {
    run_job({count, &task, [](const void* erased, int64_t i) { (*static_cast<const Task*>(erased))(i); }});
  }

  // Calls `task(begin, end)` for the ranges of `grain` items that cover `count` items.
  template <class Task>
  void run_ranges(int64_t count, int64_t grain, const Task& task) {
    run(divide_up(count, grain), [&](int64_t i) {
      const int64_t begin = i * grain;
      task(begin, count - begin < grain ? count : begin + grain);
    });
  }

 private:
  struct Job {
    int64_t count;
    const void* task;
    void (*call)(const void* task, int64_t number);
  };

  struct alignas(64) Share {
    std::atomic<int64_t> unclaimed = 0;
  };

  static constexpr int kMostShares = 256;

  void run_job(const Job& job);
  void start_workers(int64_t count);
  void borrow_threads();
  bool has_unclaimed() const;
  void take_tasks(int thread);
  void work(int thread);
  template <class Condition>
  void await(std::condition_variable& signal, Condition condition);

  const int threads_;
  const LendThreads lender_;
  std::thread::id caller_;
  std::atomic<int> borrowed_ = 0;
  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  Job job_{};
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
};

}  // namespace detcheck::cpu
