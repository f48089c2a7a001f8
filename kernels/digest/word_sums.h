#pragma once

#include <cstdint>

#include "core/math/fingerprint.h"
#include "kernels/common/isa.h"

namespace detcheck {

// Halves, because vector units multiply 32-bit numbers far faster than 64-bit ones.
struct PlaceWeights {
  alignas(64) uint32_t low[math::kFingerprintBlock];
  alignas(64) uint32_t high[math::kFingerprintBlock];
  alignas(64) uint32_t next_low[math::kFingerprintBlock];
};

inline constexpr PlaceWeights kPlaceWeights = [] {
  PlaceWeights weights{};
  for (int64_t place = 0; place < math::kFingerprintBlock; ++place) {
    weights.low[place] = static_cast<uint32_t>(math::place_weight(place));
    weights.high[place] = static_cast<uint32_t>(math::place_weight(place) >> 32);
    weights.next_low[place] = static_cast<uint32_t>(math::place_weight(place + 1));
  }
  return weights;
}();

struct WordSum {
  uint64_t fingerprint;
  int32_t largest;  // Of the words without their top bits.
};

// Of `count` words, the first of which is word `first` of its tensor.
using SumWords = WordSum (*)(const void* words, int64_t count, int64_t first);

// In vector instructions, since compilers miss the one that widens as it multiplies.
SumWords word_summer(Isa isa);

}  // namespace detcheck
