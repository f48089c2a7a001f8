// Faulty kernels, which the emulator must not let pass.

#include <doctest/doctest.h>

#include <set>

#include "kernels/cuda/device.h"
#include "kernels/cuda/gpu.h"

namespace detcheck::cuda {
namespace {

using doctest::Contains;

template <bool Barrier>
__global__ void reverse_block(Span<float> values) {
  const Span<float> shared = shared_span<float>(kBlockThreads);
  shared[threadIdx.x] = static_cast<float>(threadIdx.x);
  if constexpr (Barrier) __syncthreads();
  values[threadIdx.x] = shared[kBlockThreads - 1 - threadIdx.x];
}

// It lacks the barrier between one round's reads and the next round's writes.
__global__ void reverse_twice(Span<float> values) {
  const Span<float> shared = shared_span<float>(kBlockThreads);
  auto value = static_cast<float>(kBlockThreads - 1 - threadIdx.x);
  for (int round = 0; round < 2; ++round) {
    shared[threadIdx.x] = value;
    __syncthreads();
    value = shared[kBlockThreads - 1 - threadIdx.x];
  }
  values[threadIdx.x] = value;
}

__global__ void write_at(Span<float> values, int64_t index) { values[index] = 1; }

__global__ void shuffle_in_half_a_warp(Span<float> values) {
  if (lane_number() < kWarp / 2) values[0] = __shfl_xor_sync(kWholeWarp, 1.F, 1);
}

__global__ void note_last_thread(Span<float> values) { values[0] = static_cast<float>(thread_number()); }

struct Card {
  std::shared_ptr<Gpu> gpu = std::make_shared<Gpu>(0);
  Tensor values = gpu->allocate(DType::Float32, {kBlockThreads});
  Span<float> span = span_of<float>(values);
  Grid with_shared{1, kBlockThreads * sizeof(float)};

  bool is_reversed() const {
    const Tensor host = gpu->download(values);
    for (int i = 0; i < kBlockThreads; ++i) {
      if (host.at(i) != kBlockThreads - 1 - i) return false;
    }
    return true;
  }
};

TEST_CASE_FIXTURE(Card, "a missing barrier gives wrong results in every order") {
  for (int order = 0; order < 20; ++order) {
    gpu->stream().launch(reverse_block<true>, with_shared, span);
    CHECK(is_reversed());
    gpu->stream().launch(reverse_block<false>, with_shared, span);
    CHECK_FALSE(is_reversed());
    gpu->stream().launch(reverse_twice, with_shared, span);
    CHECK_FALSE(is_reversed());
  }
}

TEST_CASE_FIXTURE(Card, "memory that nothing wrote holds NaN") {
  CHECK(std::isnan(gpu->download(values).at(7)));
}

TEST_CASE_FIXTURE(Card, "bad accesses fail the launch, and leave the card usable") {
  const Stream& stream = gpu->stream();
  CHECK_THROWS_WITH(stream.launch(write_at, {}, span, span.size), Contains("out of bounds"));
  CHECK_THROWS_WITH(stream.launch(write_at, {}, span, -1), Contains("out of bounds"));
  const Span<float> askew{reinterpret_cast<float*>(values.bytes() + 2), 1};
  CHECK_THROWS_WITH(stream.launch(write_at, {}, askew, 0), Contains("misaligned"));
  float on_host = 0;
  CHECK_THROWS_WITH(stream.launch(write_at, {}, Span<float>{&on_host, 1}, 0), Contains("host memory"));
  CHECK_THROWS_WITH(stream.launch(reverse_block<true>, {1, 16}, span), Contains("more shared memory"));
  CHECK_THROWS_WITH(stream.launch(shuffle_in_half_a_warp, {}, span), Contains("only some lanes"));
  stream.launch(reverse_block<true>, with_shared, span);
  CHECK(is_reversed());
}

TEST_CASE_FIXTURE(Card, "launches keep to a real card's limits") {
  const auto status = [&](unsigned blocks, unsigned threads, size_t shared_bytes) {
    const cudaLaunchConfig_t config{{blocks}, {threads}, shared_bytes};
    return cudaLaunchKernelEx(&config, write_at, span, 0);
  };
  CHECK(status(1, 1024, 48 << 10) == cudaSuccess);
  CHECK(status(1, 1025, 0) == cudaErrorInvalidConfiguration);
  CHECK(status(1, 32, (48 << 10) + 1) == cudaErrorInvalidConfiguration);
  CHECK(status(0, 32, 0) == cudaErrorInvalidConfiguration);
  CHECK(status(0x80000000, 32, 0) == cudaErrorInvalidConfiguration);
}

TEST_CASE_FIXTURE(Card, "blocks, warps and lanes each take many orders") {
  std::array<std::set<int>, 3> last;
  for (int launch = 0; launch < 40; ++launch) {
    gpu->stream().launch(note_last_thread, {8}, span);
    const auto thread = static_cast<int>(gpu->download(values).at(0));
    last[0].insert(thread / kBlockThreads);
    last[1].insert(thread % kBlockThreads / kWarp);
    last[2].insert(thread % kWarp);
  }
  for (const std::set<int>& seen : last) CHECK(seen.size() > 4);
}

}  // namespace
}  // namespace detcheck::cuda
