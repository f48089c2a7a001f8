#pragma once

#include <utility>

#include "core/tensor/tensor.h"

namespace detcheck {

// The memory of Backend::offer, which is given up, if it suits this result. Otherwise it has no storage.
inline Tensor take_offer(Tensor& offered, DType dtype, const Shape& shape) {
  const bool suits =
      offered.has_storage() && offered.dtype() == dtype && offered.size() == element_count(shape);
  return suits ? std::exchange(offered, {}).reshaped(shape) : Tensor();
}

}  // namespace detcheck
