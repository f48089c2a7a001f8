#pragma once

#include <cstddef>
#include <cstdint>

// The emulated card's memory. Its pointers have a mark that no host address has, so host code that reads
// through one crashes, as it would with a real card's.
namespace detcheck::emulator {

constexpr uintptr_t kDeviceMark = uintptr_t{1} << 55;
constexpr size_t kDeviceBytes = size_t{4} << 30;
constexpr int kPoison = 0xff;  // NaN in every float type, and -1 as an index.

inline bool is_on_device(const void* pointer) {
  return (reinterpret_cast<uintptr_t>(pointer) & kDeviceMark) != 0;
}

// From a host address to the device's, or back.
inline std::byte* with_mark_flipped(const void* pointer) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(pointer) ^ kDeviceMark);
}

// Poisoned; null if the card is full.
void* allocate(size_t bytes);
// False if this is not the start of an allocation.
bool release(void* memory);
size_t bytes_in_use();
// The host's address for device memory; null unless all the bytes lie in one allocation.
std::byte* host_range(const void* memory, size_t bytes);

}  // namespace detcheck::emulator
