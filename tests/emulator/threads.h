#pragma once

#include <functional>
#include <string>

#include "tests/emulator/memory.h"

// Runs a kernel's threads on the host, one at a time. Blocks, warps and lanes take a seeded order, and each
// warp runs on until it meets a barrier, which is the order in which a missing one does most harm.
namespace detcheck::emulator {

struct Extent {
  unsigned x = 1;
  unsigned y = 1;
  unsigned z = 1;
};

// Of the thread that is running.
struct Place {
  Extent thread;
  Extent block;
  Extent block_size;
  Extent grid_size;
  size_t shared_bytes = 0;
};

constexpr size_t kMostSharedBytes = 48 << 10;
constexpr unsigned kMostBlockThreads = 1024;

inline Place place;
alignas(16) inline std::byte block_memory[kMostSharedBytes];

// Grids and blocks are one-dimensional. Returns what went wrong, or "".
std::string run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, uint64_t seed,
                     const std::function<void()>& thread);

// For kernels.
void wait_for_block();
uint64_t exchange(unsigned mask, uint64_t bits, int lane_mask);
[[noreturn]] void fault(const char* what);

inline std::byte* shared_memory() { return with_mark_flipped(block_memory); }

inline __attribute__((always_inline)) void* checked_address(const void* data, int64_t index, int64_t size,
                                                            size_t width, size_t alignment) {
  if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) fault("an index is out of bounds");
  if (!is_on_device(data)) fault("a kernel was given host memory");
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0) fault("an address is misaligned");
  std::byte* start = with_mark_flipped(data);
  if (start == block_memory && size * width > place.shared_bytes) {
    fault("a kernel uses more shared memory than its launch asked for");
  }
  return start + index * width;
}

}  // namespace detcheck::emulator
