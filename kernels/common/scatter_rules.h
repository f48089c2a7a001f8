#pragma once

#include "core/backend/backend.h"

// Which scatter kernel runs, on every device.
namespace detcheck {

// Where it does not, the native kernel is the reference one.
inline bool order_matters(const Scatter& scatter) {
  const Combine how = scatter.combine;
  return how == Combine::Replace ||
         (is_float(scatter.updates.dtype()) && (how == Combine::Add || how == Combine::Mul));
}

// Whether the reference kernel computes in float32, and rounds once.
inline bool widens(const Scatter& scatter) {
  return scatter.combine != Combine::Replace && is_half(scatter.updates.dtype());
}

inline Tensor scatter_widened(Backend& backend, Scatter widened) {
  const DType dtype = widened.updates.dtype();
  widened.updates = backend.cast(widened.updates, DType::Float32);
  widened.base = widened.base.has_storage() ? backend.cast(widened.base, DType::Float32)
                                            : Tensor(DType::Float32, widened.base.shape(), nullptr);
  return backend.cast(backend.scatter(widened, {KernelFamily::Reference}), dtype);
}

}  // namespace detcheck
