#pragma once

#include <cstdint>

#include "core/math/portable.h"

namespace detcheck {

DETCHECK_INLINE constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }

}  // namespace detcheck

// The constants that fix the order of reference arithmetic on every device; docs/numerics.md says how.
namespace detcheck::order {

// Goes up with any change to a bit of a reference result, a draw or a fingerprint.
constexpr int kNumericsVersion = 1;

constexpr int64_t kProductBlock = 512;
constexpr int64_t kSumChunk = 4096;
constexpr int64_t kSumLanes = 128;
constexpr int64_t kScatterChunk = 256;

}  // namespace detcheck::order
