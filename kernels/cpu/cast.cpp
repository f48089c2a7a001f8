#include "core/math/convert.h"
#include "core/math/ieee.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

template <class To, class From>
DETCHECK_INLINE void cast_loop(const void* source, void* target, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    const To converted = convert<To>(static_cast<const Stored<From>*>(source)[i]);
    // The conversions to 16 bits give the canonical NaN already.
    static_cast<Stored<To>*>(target)[i] = kIsHalf<To> ? converted : math::canonical(converted);
  }
}

}  // namespace

Tensor cast(Machine& machine, const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const auto loop = visit_dtype(dtype, [&]<class To>(std::type_identity<To>) {
    return visit_dtype(tensor.dtype(), [&]<class From>(std::type_identity<From>) {
      return compiled_for<cast_loop<To, From>>(machine.isa);
    });
  });
  Tensor result = machine.new_result(dtype, tensor.shape());
  machine.pool.run_ranges(result.size(), kGrain, [&](int64_t begin, int64_t end) {
    loop(tensor.bytes(), result.bytes(), begin, end);
  });
  return result;
}

}  // namespace detcheck::cpu
