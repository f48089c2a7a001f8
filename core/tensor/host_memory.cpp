#include "core/tensor/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

namespace detcheck {
namespace {

constexpr size_t kAlignment = 64;
#ifdef DETCHECK_CHECKS_ADDRESSES
constexpr size_t kSmallestPooled = SIZE_MAX;  // The sanitizer cannot see the edges of blocks in a region.
#else
constexpr size_t kSmallestPooled = size_t{32} << 10;
#endif
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSmallestRegion = size_t{16} << 20;
constexpr size_t kLargestSpareRegion = size_t{1} << 30;
// Tensors of one size would otherwise compete for the same sets of each cache.
constexpr size_t kStagger = 9 * kAlignment;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Cuts blocks from large mappings, which the system can back with huge pages.
class Pool {
 public:
  std::byte* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    // The newest block is the likeliest to be in cache.
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](auto b) { return b.bytes == bytes; });
    if (found != idle_.rend()) {
      std::byte* data = found->data;
      idle_.erase(std::next(found).base());
      return data;
    }
    for (const Block& block : idle_) merge(block);
    idle_.clear();
    std::byte* data = cut(bytes);
    return data != nullptr || !grow(bytes) ? data : cut(bytes);
  }

  void give_back(std::byte* data, size_t bytes) {
    const std::lock_guard lock(mutex_);
    idle_.push_back({data, bytes});
  }

 private:
  struct Block {
    std::byte* data;
    size_t bytes;
  };

  struct Region {
    std::byte* data;
    size_t bytes;
    std::map<std::byte*, size_t> gaps;
  };

  void merge(Block block) {
    const auto holds = [&](const Region& r) { return r.data <= block.data && block.data < r.data + r.bytes; };
    auto& gaps = std::ranges::find_if(regions_, holds)->gaps;
    if (auto after = gaps.extract(block.data + block.bytes)) block.bytes += after.mapped();
    const auto next = gaps.lower_bound(block.data);
    if (next != gaps.begin() && std::prev(next)->first + std::prev(next)->second == block.data) {
      std::prev(next)->second += block.bytes;
    } else {
      gaps.emplace_hint(next, block.data, block.bytes);
    }
  }

  // From the first gap that fits, so that the pages of the later ones stay untouched.
  std::byte* cut(size_t bytes) {
    for (Region& region : regions_) {
      const auto gap = std::ranges::find_if(region.gaps, [&](const auto& g) { return g.second >= bytes; });
      if (gap == region.gaps.end()) continue;
      const auto [data, room] = *gap;
      const auto next = region.gaps.erase(gap);
      if (room > bytes) region.gaps.emplace_hint(next, data + bytes, room - bytes);
      return data;
    }
    return nullptr;
  }

  bool grow(size_t bytes) {
    // Empty regions have proved too small. Dropping them bounds the pool when shapes keep growing.
    size_t held = 0;
    std::erase_if(regions_, [&](const Region& region) {
      const bool is_empty = !region.gaps.empty() && region.gaps.begin()->second == region.bytes;
      if (is_empty) munmap(region.data, region.bytes);
      held += is_empty ? 0 : region.bytes;
      return is_empty;
    });
    bytes = round_up(std::max(bytes, std::clamp(2 * held, kSmallestRegion, kLargestSpareRegion)), kHugePage);
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return false;
    madvise(mapped, bytes, MADV_HUGEPAGE);
    auto* data = static_cast<std::byte*>(mapped);
    regions_.push_back({data, bytes, {{data, bytes}}});
    return true;
  }

  std::mutex mutex_;
  std::vector<Region> regions_;
  std::vector<Block> idle_;
};

}  // namespace

std::shared_ptr<std::byte> allocate_host(size_t bytes) {
  // The system would promise more than it has, and end the process on first use.
  static const auto machine_bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes > machine_bytes) return nullptr;
  if (bytes < kSmallestPooled) {
    void* data = std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment));
    return {static_cast<std::byte*>(data), std::free};
  }
  static auto* const pool = new Pool;  // Never destroyed: static tensors may outlive it.
  const size_t rounded = round_up(bytes, kSmallestPooled / 8) + kStagger;
  std::byte* data = pool->take(rounded);
  if (data == nullptr) return nullptr;
  return {data, [rounded](std::byte* block) { pool->give_back(block, rounded); }};
}

}  // namespace detcheck
