#include "kernels/cpu/thread_pool.h"

#include <cfenv>
#include <chrono>
#include <string>
#include <system_error>
#include <utility>

#include "core/base/error.h"

namespace detcheck::cpu {
namespace {

// Waking a sleeper costs as much as a small kernel, so a thread spins across the gap between two. After the
// first time it offers its core to others on each turn, and after the second it sleeps.
constexpr std::chrono::microseconds kSpinTime{20};
constexpr std::chrono::microseconds kYieldTime{500};

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

int64_t share_start(int64_t tasks, int64_t share, int64_t shares) {
  return tasks / shares * share + std::min(share, tasks % shares);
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
  const auto start = std::chrono::steady_clock::now();
  while (!condition()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < kSpinTime) {
      pause();
    } else if (waited < kYieldTime) {
      std::this_thread::yield();
    } else {
      std::unique_lock lock(mutex_);
      signal.wait(lock, condition);
    }
  }
}

void ThreadPool::run_job(const Job& job) {
  const DefaultFloatMode mode;
  if (job.count <= 1 || threads_ == 1) {
    for (int64_t i = 0; i < job.count; ++i) job.call(job.task, i);
    return;
  }
  if (lender_ == nullptr) start_workers(std::min<int64_t>(threads_, job.count) - 1);
  {
    const std::lock_guard lock(mutex_);
    job_ = job;
    unfinished_ = job.count;
    const int64_t shares = std::ssize(shares_);
    for (int64_t i = 0; i < shares; ++i) {
      shares_[i].unclaimed = share_start(job.count, i + 1, shares) - share_start(job.count, i, shares);
    }
  }
  if (lender_ != nullptr) {
    borrow_threads();
  } else {
    posted_.notify_all();
    take_tasks(0);
    await(finished_, [this] { return unfinished_ == 0; });
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::start_workers(int64_t count) {
  try {
    while (std::ssize(workers_) < count) {
      workers_.emplace_back([this, thread = static_cast<int>(workers_.size()) + 1] { work(thread); });
    }
  } catch (const std::system_error& error) {
    throw Error("cannot start " + std::to_string(threads_) + " threads: " + error.what());
  }
}

// It asks for all of them, since OpenMP ends the threads that a smaller team leaves out.
void ThreadPool::borrow_threads() {
  caller_ = std::this_thread::get_id();
  borrowed_ = 0;
  const auto join_in = [](void* erased) {
    const DefaultFloatMode mode;
    ThreadPool& pool = *static_cast<ThreadPool*>(erased);
    pool.take_tasks(std::this_thread::get_id() == pool.caller_ ? 0 : ++pool.borrowed_);
  };
  lender_(join_in, this, threads_, 0);
}

bool ThreadPool::has_unclaimed() const {
  return std::ranges::any_of(shares_, [](const Share& share) { return share.unclaimed > 0; });
}

void ThreadPool::take_tasks(int thread) {
  const int64_t shares = std::ssize(shares_);
  int64_t done = 0;
  for (int64_t turn = 0; turn < shares; ++turn) {
    const int64_t share = (thread + turn) % shares;
    std::atomic<int64_t>& unclaimed = shares_[share].unclaimed;
    for (int64_t left = unclaimed; left > 0;) {
      if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
      // The job is read only after a claim, which keeps it from being replaced.
      try {
        job_.call(job_.task, share_start(job_.count, share + 1, shares) - left);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        failure_ = std::current_exception();
      }
      ++done;
      left = unclaimed;
    }
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) {
    const std::lock_guard lock(mutex_);
    finished_.notify_one();
  }
}

void ThreadPool::work(int thread) {
  const DefaultFloatMode mode;
  while (!stopping_) {
    take_tasks(thread);
    await(posted_, [this] { return has_unclaimed() || stopping_; });
  }
}

}  // namespace detcheck::cpu
