#pragma once

#include <cstdint>
#include <span>

#include "kernels/isa.h"

namespace detcheck::cpu {

// Ascending, with no repeats.
using Offsets = std::span<const int64_t>;

// A matrix that is never stored: element (i, j) is data[rows[i] + columns[j]].
template <class T>
struct Gathered {
  const T* data;
  Offsets rows;
  Offsets columns;
};

// Loops over offsets take this many at a time, as one vector if they are neighbours.
constexpr int64_t kBurst = 8;

inline bool is_burst(const int64_t* offsets) { return offsets[kBurst - 1] - offsets[0] == kBurst - 1; }

// In the reference order, on the calling thread. The result is row-major, and lasts until that thread's
// next call. Defined for float and double.
template <class T>
const T* multiply_gathered(Isa isa, const Gathered<T>& left, const Gathered<T>& right);

}  // namespace detcheck::cpu
