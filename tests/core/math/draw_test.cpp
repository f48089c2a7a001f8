#include "core/math/draw.h"

#include <doctest/doctest.h>

#include <cmath>
#include <initializer_list>
#include <limits>
#include <numbers>

namespace detcheck {

TEST_CASE("the generator is Philox4x32-10, and the key, group and stream all count") {
  // The published answer for a key and counter of zero.
  const auto words = math::random_words(0, 0, 0);
  CHECK(words.values[0] == 0x6627e8d5);
  CHECK(words.values[3] == 0x9b00dbd8);
  for (const uint64_t bit : {uint64_t{1}, uint64_t{1} << 40}) {
    CHECK(math::random_words(bit, 0, 0).values[0] != words.values[0]);
    CHECK(math::random_words(0, bit, 0).values[0] != words.values[0]);
  }
  CHECK(math::random_words(0, 0, 1).values[0] != words.values[0]);
}

TEST_CASE("the extreme words stay inside a draw's range") {
  using Limits = std::numeric_limits<int64_t>;
  CHECK(math::unit_interval(0, 0) == 0);
  CHECK(math::unit_interval(~0U, ~0U) == 1 - 0x1p-52);
  CHECK(math::integer_between(-3, 4, 0, 0) == -3);
  CHECK(math::integer_between(-3, 4, ~0U, ~0U) == 3);
  CHECK(math::integer_between(Limits::min(), Limits::max(), ~0U, ~0U) == Limits::max() - 1);
}

TEST_CASE("normal pairs follow the Box-Muller transform") {
  for (const double u : {0.0, 0.3, 1 - 0x1p-52}) {
    for (int step = 0; step < 64; ++step) {
      const double v = step / 64.0;
      const double radius = std::sqrt(-2 * std::log(1 - u));
      const double angle = std::numbers::pi * (2 * v - 1);
      const math::NormalPair pair = math::standard_normals(u, v);
      CHECK(std::abs(pair.first - radius * std::cos(angle)) < 1e-14);
      CHECK(std::abs(pair.second - radius * std::sin(angle)) < 1e-14);
    }
  }
}

}  // namespace detcheck
