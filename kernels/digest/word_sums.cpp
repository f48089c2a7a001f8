// Highway compiles this file once for each instruction set.
#include "kernels/digest/word_sums.h"

#include <algorithm>
#include <array>

#include "core/math/ieee.h"
#include "kernels/common/vector_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/digest/word_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace detcheck::HWY_NAMESPACE {
namespace {

using Word __attribute__((may_alias)) = uint32_t;
constexpr int32_t kMagnitude = 0x7fffffff;

// Without the block's weight. Its words lie in one block, from `place` on.
HWY_INLINE WordSum sum_block(const Word* words, int64_t count, int64_t place) {
  WordSum sum{};
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<uint32_t> tag;
  const hn::Repartition<int32_t, decltype(tag)> signed_tag;
  const hn::Repartition<uint64_t, decltype(tag)> wide_tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  constexpr uintptr_t kBytesAhead = 2048;
  auto low_sums = hn::Zero(wide_tag);
  auto high_sums = hn::Zero(tag);
  auto largest = hn::Zero(signed_tag);
  for (; i + kLanes <= count; i += kLanes) {
    __builtin_prefetch(bit_cast<const void*>(bit_cast<uintptr_t>(words + i) + kBytesAhead));
    const auto bits = hn::LoadU(tag, words + i);
    largest = hn::Max(largest, hn::And(hn::BitCast(signed_tag, bits), hn::Set(signed_tag, kMagnitude)));
    const auto mixed = hn::Xor(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(tag, math::scramble(0)));
    const auto even = hn::MulEven(mixed, hn::LoadU(tag, kPlaceWeights.low + place + i));
    const auto odd = hn::MulEven(hn::Shuffle2301(mixed), hn::LoadU(tag, kPlaceWeights.next_low + place + i));
    low_sums = hn::Add(low_sums, hn::Add(even, odd));
    high_sums = hn::Add(high_sums, hn::Mul(mixed, hn::LoadU(tag, kPlaceWeights.high + place + i)));
  }
  const auto pairs = hn::BitCast(wide_tag, hn::Add(high_sums, hn::Shuffle2301(high_sums)));
  // For AVX-512, SumOfLanes ends in a signed addition, which must not overflow.
  std::array<uint64_t, kLanes / 2> lanes;
  hn::StoreU(hn::Add(low_sums, hn::ShiftLeft<32>(pairs)), wide_tag, lanes.data());
  for (const uint64_t lane : lanes) sum.fingerprint += lane;
  sum.largest = hn::GetLane(hn::MaxOfLanes(signed_tag, largest));
#endif
  for (; i < count; ++i) {
    const uint64_t weight = kPlaceWeights.low[place + i] | uint64_t{kPlaceWeights.high[place + i]} << 32;
    sum.fingerprint += math::scramble(words[i]) * weight;
    sum.largest = std::max(sum.largest, static_cast<int32_t>(words[i] & kMagnitude));
  }
  return sum;
}

WordSum sum_words(const void* start, int64_t count, int64_t first) {
  WordSum total{};
  for (int64_t done = 0, length = 0; done < count; done += length) {
    const uint64_t index = first + done;
    const int64_t place = index % math::kFingerprintBlock;
    length = std::min(count - done, math::kFingerprintBlock - place);
    const WordSum block = sum_block(static_cast<const Word*>(start) + done, length, place);
    total.fingerprint += block.fingerprint * math::block_weight(index / math::kFingerprintBlock);
    total.largest = std::max(total.largest, block.largest);
  }
  return total;
}

}  // namespace
}  // namespace detcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace detcheck {

SumWords word_summer(Isa isa) { return DETCHECK_VERSION_FOR(isa, sum_words); }

}  // namespace detcheck
#endif
