#pragma once

#include <cstdint>
#include <string_view>

namespace detcheck {

// Hashes that are the same on every machine, because draws, ids and stored fingerprints rest on them.

constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  uint64_t x = (seed + 0x9e3779b97f4a7c15) * 0xd1342543de82ef95 + value;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr uint64_t hash_text(std::string_view text) {
  uint64_t hash = text.size();
  for (const char letter : text) hash = hash_combine(hash, static_cast<unsigned char>(letter));
  return hash;
}

}  // namespace detcheck
