#include "tests/emulator/memory.h"

#include <cstring>
#include <map>

#include "core/tensor/host_memory.h"

namespace detcheck::emulator {
namespace {

struct Allocation {
  std::shared_ptr<std::byte> block;
  size_t bytes;
};

// Never destroyed, since a static tensor may outlive it.
auto& allocations = *new std::map<const std::byte*, Allocation, std::greater<>>;
size_t used = 0;

}  // namespace

void* allocate(size_t bytes) {
  const std::shared_ptr<std::byte> block = bytes <= kDeviceBytes - used ? allocate_host(bytes) : nullptr;
  if (!block) return nullptr;
  std::memset(block.get(), kPoison, bytes);
  allocations[block.get()] = {block, bytes};
  used += bytes;
  return with_mark_flipped(block.get());
}

bool release(void* memory) {
  const auto found = allocations.find(with_mark_flipped(memory));
  if (found == allocations.end()) return false;
  std::memset(found->second.block.get(), kPoison, found->second.bytes);
  used -= found->second.bytes;
  allocations.erase(found);
  return true;
}

size_t bytes_in_use() { return used; }

std::byte* host_range(const void* memory, size_t bytes) {
  std::byte* start = with_mark_flipped(memory);
  const auto holder = allocations.lower_bound(start);
  if (!is_on_device(memory) || holder == allocations.end()) return nullptr;
  return start + bytes <= holder->first + holder->second.bytes ? start : nullptr;
}

}  // namespace detcheck::emulator
