// The norms of many float32 tensors in one call, which is all that `watch` costs on the CPU.

#include <array>
#include <atomic>
#include <cmath>
#include <numeric>

#include "kernels/common/lend_threads.h"
#include "kernels/digest/host_digest.h"

namespace {

// In float64, where no square of a float32 overflows.
DETCHECK_INLINE double norm_of(const float* values, int64_t count) {
  constexpr int64_t kLanes = 32;
  std::array<double, kLanes> sums{};
  int64_t done = 0;
  for (; done + kLanes <= count; done += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane)
      sums[lane] += double{values[done + lane]} * values[done + lane];
  }
  for (; done < count; ++done) sums[0] += double{values[done]} * values[done];
  return std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
}

struct SharedWork {
  void take_tensors() {
    const auto measure = detcheck::compiled_for<norm_of>(detcheck::best_isa());
    for (int64_t at = next++; at < count; at = next++) norms[at] = measure(tensors[at], sizes[at]);
  }

  const float* const* tensors;
  const int64_t* sizes;
  int64_t count;
  double* norms;
  std::atomic<int64_t> next = 0;
};

}  // namespace

// NOLINTNEXTLINE(readability-non-const-parameter): the work writes to it.
extern "C" [[gnu::visibility("default")]] void detcheck_norms(const float* const* tensors,
                                                              const int64_t* sizes, int64_t count,
                                                              double* norms, detcheck::LendThreads parallel,
                                                              unsigned threads) {
  SharedWork work{tensors, sizes, count, norms};
  if (parallel == nullptr || threads < 2) return work.take_tensors();
  parallel([](void* shared) { static_cast<SharedWork*>(shared)->take_tensors(); }, &work, threads, 0);
}
