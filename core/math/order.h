#pragma once

#include <cstdint>

// The constants that fix the order of reference arithmetic on every device; docs/numerics.md says how.
namespace detcheck::order {

// Goes up with any change to a bit of a reference result, a draw or a fingerprint.
constexpr int kNumericsVersion = 1;

constexpr int64_t kProductBlock = 512;
constexpr int64_t kSumChunk = 4096;
constexpr int64_t kSumLanes = 128;
constexpr int64_t kScatterChunk = 256;

}  // namespace detcheck::order
