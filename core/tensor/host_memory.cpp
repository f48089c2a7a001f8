#include "core/tensor/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <vector>

namespace detcheck {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kSmallestPooled = size_t{32} << 10;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

class Pool {
 public:
  std::byte* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    // The newest block is the likeliest to be in cache.
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](auto b) { return b.bytes == bytes; });
    std::byte* data = nullptr;
    if (found != idle_.rend()) {
      data = found->data;
      idle_.erase(std::next(found).base());
      idle_bytes_ -= bytes;
    } else {
      data = static_cast<std::byte*>(std::aligned_alloc(kAlignment, bytes));
      if (data == nullptr) return nullptr;
    }
    used_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, used_bytes_);
    // Bounds the pool when shapes change from step to step.
    while (used_bytes_ + idle_bytes_ > 2 * peak_bytes_) free_oldest();
    return data;
  }

  void give_back(std::byte* data, size_t bytes) {
    const std::lock_guard lock(mutex_);
    idle_.push_back({data, bytes});
    used_bytes_ -= bytes;
    idle_bytes_ += bytes;
  }

 private:
  struct Block {
    std::byte* data;
    size_t bytes;
  };

  void free_oldest() {
    std::free(idle_.front().data);
    idle_bytes_ -= idle_.front().bytes;
    idle_.erase(idle_.begin());
  }

  std::mutex mutex_;
  std::vector<Block> idle_;
  size_t used_bytes_ = 0;
  size_t idle_bytes_ = 0;
  size_t peak_bytes_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate_host(size_t bytes) {
  if (bytes < kSmallestPooled) {
    void* data = std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment));
    return {static_cast<std::byte*>(data), std::free};
  }
  // The system would promise more than it has, and end the process on first use.
  static const auto machine_bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes > machine_bytes) return nullptr;

  static auto* const pool = new Pool;  // Never destroyed: static tensors may outlive it.
  const size_t rounded = round_up(bytes, std::bit_floor(bytes) / 8);
  std::byte* data = pool->take(rounded);
  if (data == nullptr) return nullptr;
  return {data, [rounded](std::byte* block) { pool->give_back(block, rounded); }};
}

}  // namespace detcheck
