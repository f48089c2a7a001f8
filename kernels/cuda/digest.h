#pragma once

#include <span>

#include "core/tensor/digest.h"
#include "core/tensor/dtype.h"
#include "kernels/cuda/stream.h"

namespace detcheck::cuda {

// Queues the digest of a view, and adds it to `total`, which is in device memory and starts at zero.
// `origin` is the element at coordinates 0, and strides count elements; they may be zero but not negative.
void queue_digest(const Stream& stream, const void* origin, DType dtype, std::span<const int64_t> sizes,
                  std::span<const int64_t> strides, Digest* total);

}  // namespace detcheck::cuda
