#pragma once

#include <cstdint>
#include <span>

#include "core/tensor/digest.h"
#include "core/tensor/dtype.h"
#include "kernels/common/isa.h"

// Digests of host memory. This library starts no thread, allocates nothing and links to nothing, so
// it is safe to load into someone else's process. It reads only bits, whatever the floating-point mode.
namespace detcheck {

Isa best_isa();

// Of `count` adjacent elements, the first of which is at row-major position `first` of its tensor.
Digest digest_elements(const void* elements, DType dtype, int64_t count, int64_t first = 0,
                       Isa isa = best_isa());

// Equals the digest of the view's dense copy. `origin` is the element at coordinates 0, and strides
// count elements; they may be zero or negative. `first` is as above, for a view that is part of a tensor.
Digest digest_view(const void* origin, DType dtype, std::span<const int64_t> sizes,
                   std::span<const int64_t> strides, int64_t first = 0);

}  // namespace detcheck
