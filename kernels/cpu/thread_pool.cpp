#include "kernels/cpu/thread_pool.h"

#include <cfenv>
#include <chrono>
#include <string>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace detcheck::cpu {
namespace {

// Long enough to bridge the gap between two kernels; waking a sleeper costs about as much.
constexpr std::chrono::microseconds kSpinTime{50};

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Rounds to nearest and keeps denormals while it lives, whatever another library has set.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (is_default()) return;
    changed_ = std::fegetenv(&saved_) == 0;
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (changed_) std::fesetenv(&saved_);
  }

 private:
  static bool is_default() {
#if defined(__x86_64__)
    constexpr unsigned kStatusFlags = 0x3f;
    return (__builtin_ia32_stmxcsr() & ~kStatusFlags) == 0x1f80;
#else
    return false;
#endif
  }

  std::fenv_t saved_;
  bool changed_ = false;
};

}  // namespace

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

template <class Condition>
void ThreadPool::await(std::condition_variable& signal, Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) {
      std::unique_lock lock(mutex_);
      signal.wait(lock, condition);
      return;
    }
    pause();
  }
}

void ThreadPool::run_job(const Job& job) {
  const DefaultFloatMode mode;
  if (job.count <= 1 || threads_ == 1) {
    for (int64_t i = 0; i < job.count; ++i) job.call(job.task, i);
    return;
  }
  try {
    while (std::ssize(workers_) + 1 < std::min<int64_t>(threads_, job.count)) {
      workers_.emplace_back([this] { work(); });
    }
  } catch (const std::system_error& error) {
    throw Error("cannot start " + std::to_string(threads_) + " threads: " + error.what());
  }
  {
    const std::lock_guard lock(mutex_);
    job_ = job;
    unfinished_ = job.count;
    unclaimed_ = job.count;
  }
  posted_.notify_all();
  take_tasks();
  await(finished_, [this] { return unfinished_ == 0; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_tasks() {
  int64_t done = 0;
  for (int64_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    // The job is read only after a claim, which keeps it from being replaced.
    try {
      job_.call(job_.task, job_.count - left);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
    ++done;
    left = unclaimed_;
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) {
    const std::lock_guard lock(mutex_);
    finished_.notify_one();
  }
}

void ThreadPool::work() {
  const DefaultFloatMode mode;
  while (!stopping_) {
    take_tasks();
    await(posted_, [this] { return unclaimed_ > 0 || stopping_; });
  }
}

}  // namespace detcheck::cpu
