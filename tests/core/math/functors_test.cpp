#include "core/math/functors.h"

#include <doctest/doctest.h>

#include <cmath>
#include <initializer_list>
#include <limits>

namespace detcheck {

TEST_CASE_TEMPLATE("min and max propagate NaN and put -0 below +0, in either order", T, float, double) {
  const T nan = std::numeric_limits<T>::quiet_NaN();
  for (const T zero : {T(0), -T(0)}) {
    CHECK(std::signbit(math::minimum(zero, -zero)));
    CHECK_FALSE(std::signbit(math::maximum(zero, -zero)));
  }
  CHECK(std::isnan(math::minimum(nan, T(1))));
  CHECK(std::isnan(math::minimum(T(1), nan)));
  CHECK(std::isnan(math::maximum(nan, T(1))));
  CHECK(std::isnan(math::maximum(T(1), nan)));
}

TEST_CASE_TEMPLATE("integers wrap round and never trap", T, int32_t, int64_t) {
  using Limits = std::numeric_limits<T>;
  CHECK(math::Functor<Fn::Add>::apply(Limits::max(), T(1)) == Limits::min());
  CHECK(math::Functor<Fn::Abs>::apply(Limits::min()) == Limits::min());
  CHECK(math::divide(Limits::min(), T(-1)) == Limits::min());
  CHECK(math::divide(T(-7), T(2)) == -3);
  CHECK(math::divide(T(7), T(0)) == 0);
  CHECK(math::power(T(-3), T(3)) == -27);
  CHECK(math::power(T(-1), T(-3)) == -1);
  CHECK(math::power(T(2), T(-1)) == 0);
}

TEST_CASE("every NaN is stored as one") {
  CHECK(math::bits_of(math::canonical(bit_cast<float>(0xffc00001U))) == 0x7fc00000);
  CHECK(math::bits_of(math::canonical(bit_cast<double>(~uint64_t{0}))) == 0x7ff8000000000000);
  CHECK(math::canonical(Float16{0xfc01}).bits == 0x7e00);
  CHECK(math::canonical(Float16{0xfc00}).bits == 0xfc00);
  CHECK(math::canonical(BFloat16{0xff81}).bits == 0x7fc0);
}

}  // namespace detcheck
