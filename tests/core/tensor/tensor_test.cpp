#include "core/tensor/tensor.h"

#include <doctest/doctest.h>

#include <cmath>

#include "core/base/error.h"
#include "core/math/convert.h"

namespace detcheck {

TEST_CASE("shapes broadcast as in NumPy") {
  CHECK(broadcast({3, 1}, {2, 1, 4}) == Shape{2, 3, 4});
  CHECK(broadcast({0}, {1}) == Shape{0});
  CHECK_FALSE(broadcast({3}, {2}).has_value());
  CHECK(broadcast_strides({3, 1}, {2, 3, 4}) == Shape{0, 1, 0});
}

TEST_CASE("impossible sizes are refused before allocating") {
  CHECK_THROWS_AS(Tensor::uninitialized(DType::Float32, {-1}), Error);
  CHECK_THROWS_AS(Tensor::uninitialized(DType::Float32, {1LL << 40, 1LL << 40}), Error);
  CHECK_THROWS_AS(Tensor::uninitialized(DType::Float64, {1LL << 62}), Error);
  CHECK_THROWS_AS(Tensor::uninitialized(DType::Float32, {1LL << 50}), Error);
}

TEST_CASE("every float16 survives a round trip, and halfway values round to even") {
  int wrong = 0;
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const auto next = static_cast<uint16_t>(bits + 1);
    const double low = widen(Float16{bits});
    const double middle = (low + widen(Float16{next})) / 2;
    wrong += static_cast<int>(to_float16(low).bits != bits);
    wrong += static_cast<int>(to_float16(-middle).bits != (0x8000 | (bits % 2 == 0 ? bits : next)));
    wrong += static_cast<int>(to_float16(std::nextafter(middle, 1e9)).bits != next);
    wrong += static_cast<int>(to_float16(std::nextafter(middle, 0.0)).bits != bits);
  }
  CHECK(wrong == 0);
  CHECK(std::isinf(widen(to_float16(65520.0F))));
  CHECK(widen(to_float16(65519.0F)) == 65504.0F);
}

TEST_CASE("floats saturate when they become integers") {
  CHECK(convert<int32_t>(3e9F) == INT32_MAX);
  CHECK(convert<int64_t>(-HUGE_VAL) == INT64_MIN);
  CHECK(convert<int32_t>(NAN) == 0);
  CHECK(convert<int32_t>(-2.9) == -2);
}

}  // namespace detcheck
