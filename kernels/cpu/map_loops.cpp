#include "kernels/cpu/map_loops.h"

#include <utility>

#include "core/math/functors.h"
#include "kernels/common/walk.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

template <class F, class T>
DETCHECK_INLINE void functor_loop(const void* const* operands, void* results, int64_t count) {
  const T* a = static_cast<const T*>(operands[0]);
  const T* b = static_cast<const T*>(operands[F::kOperands - 1]);
  auto* out = static_cast<std::conditional_t<F::kGivesBool, uint8_t, T>*>(results);
  for (int64_t i = 0; i < count; ++i) out[i] = math::canonical(F::apply(a[i], b[i]));
}

template <class Bits>
DETCHECK_INLINE void where_loop(const void* const* operands, void* results, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(operands[0]);
  const auto* a = static_cast<const Bits*>(operands[1]);
  const auto* b = static_cast<const Bits*>(operands[2]);
  for (int64_t i = 0; i < count; ++i) {
    const Bits if_true = a[i];
    const Bits if_false = b[i];
    static_cast<Bits*>(results)[i] = condition[i] != 0 ? if_true : if_false;
  }
}

template <class F>
MapLoop loop_of(DType dtype, Isa isa) {
  return visit_domain<F>(dtype, [&]<class T>(std::type_identity<T>) {
    return MapLoop{compiled_for<functor_loop<F, T>>(isa), F::kGivesBool};
  });
}

template <int... Numbers>
constexpr auto loop_table(std::integer_sequence<int, Numbers...>) {
  return std::array{&loop_of<math::Functor<static_cast<Fn>(Numbers)>>...};
}

}  // namespace

MapLoop map_loop(Fn fn, DType dtype, Isa isa) {
  static constexpr auto kLoops = loop_table(std::make_integer_sequence<int, math::kFunctorCount>{});
  if (fn != Fn::Where) return kLoops[static_cast<size_t>(fn)](dtype, isa);
  return visit_width(size_of(dtype), [&]<class Bits>(std::type_identity<Bits>) {
    return MapLoop{compiled_for<where_loop<Bits>>(isa), false};
  });
}

}  // namespace detcheck::cpu
