#pragma once

#include <cstdint>

#include "core/math/fn.h"
#include "core/tensor/dtype.h"
#include "kernels/common/isa.h"

namespace detcheck::cpu {

// An elementwise function over dense arrays of one length.
struct MapLoop {
  void (*run)(const void* const* operands, void* results, int64_t count);
  bool gives_bool;
};

// `dtype` is that of the last operand. Throws Error if the function does not take it.
MapLoop map_loop(Fn fn, DType dtype, Isa isa);

}  // namespace detcheck::cpu
