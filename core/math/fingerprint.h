#pragma once

#include <cstdint>

#include "core/math/portable.h"

// A tensor is read as 32-bit words: one for each element, or two (low, then high) for 64-bit elements.
// Its fingerprint is the sum, modulo 2^64, of `fingerprint_term` over the words. Weights are odd, so
// a change to one word always shows; and each is a product, so a kernel can sum a block against one
// small table and multiply once.
namespace detcheck::math {

constexpr int64_t kFingerprintBlock = 512;

DETCHECK_INLINE constexpr uint64_t odd_weight(uint64_t number) {
  uint64_t x = (number + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return (x ^ (x >> 31)) | 1;
}

DETCHECK_INLINE constexpr uint64_t place_weight(uint64_t place) { return odd_weight(place); }
DETCHECK_INLINE constexpr uint64_t block_weight(uint64_t block) {
  return odd_weight(block + kFingerprintBlock);
}

// One to one. The shift lets a sign bit reach more of the sum, and the constant makes zeros count.
DETCHECK_INLINE uint32_t scramble(uint32_t word) { return word ^ (word >> 16) ^ 0x9e3779b9; }

DETCHECK_INLINE uint64_t fingerprint_term(uint32_t word, uint64_t index) {
  return scramble(word) * place_weight(index % kFingerprintBlock) * block_weight(index / kFingerprintBlock);
}

}  // namespace detcheck::math
