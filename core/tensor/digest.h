#pragma once

#include <cstdint>

namespace detcheck {

// What one pass over a tensor's elements tells a probe. The digests of its parts add up to the
// digest of the whole, in any order.
struct Digest {
  uint64_t fingerprint = 0;  // Of the elements and their positions; every NaN counts as the same one.
  int64_t nans = 0;
  int64_t infs = 0;

  bool finite() const { return nans == 0 && infs == 0; }
  bool operator==(const Digest&) const = default;
  Digest& operator+=(const Digest& part) {
    fingerprint += part.fingerprint;
    nans += part.nans;
    infs += part.infs;
    return *this;
  }
};

}  // namespace detcheck
