#include <map>

#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

constexpr int64_t kCount = 40001;
constexpr Draw kNormal{Draw::Kind::Normal, 3, 2};

double moment(const Tensor& x, double centre, int power) {
  double sum = 0;
  for (int64_t i = 0; i < x.size(); ++i) sum += std::pow(x.at(i) - centre, power);
  return sum / static_cast<double>(x.size());
}

}  // namespace

TEST_CASE("a drawn element depends on its key and position alone") {
  Backend& first = *cpu_backends()[0];
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16, DType::BFloat16}) {
    for (const Draw& draw : {kNormal, Draw{}}) {
      const Tensor all = first.draw(draw, 7, dtype, {kCount});
      check_on_all_backends(all, [&](Backend& backend) { return backend.draw(draw, 7, dtype, {kCount}); });
      const Tensor few = first.draw(draw, 7, dtype, {3, 3});
      CHECK(std::memcmp(few.bytes(), all.bytes(), few.byte_size()) == 0);
      CHECK_FALSE(same_bits(few, first.draw(draw, 8, dtype, {3, 3})));
    }
  }
  check_on_all_backends(first.draw_integers(-5, 9, 7, {kCount}),
                        [&](Backend& backend) { return backend.draw_integers(-5, 9, 7, {kCount}); });
}

TEST_CASE("draws have their distribution's moments") {
  Backend& backend = *cpu_backends()[0];
  const Tensor normal = backend.draw(kNormal, 1, DType::Float32, {kCount});
  CHECK(std::abs(moment(normal, 3, 1)) < 0.04);
  CHECK(std::abs(moment(normal, 3, 2) - 4) < 0.12);
  CHECK(std::abs(moment(normal, 3, 4) - 48) < 3.2);
  const Tensor uniform = backend.draw({Draw::Kind::Uniform, -1, 5}, 1, DType::Float64, {kCount});
  CHECK(std::abs(moment(uniform, 2, 1)) < 0.04);
  CHECK(std::abs(moment(uniform, 2, 2) - 3) < 0.06);

  std::map<int64_t, int> counts;
  for (const int64_t value : backend.draw_integers(-1, 3, 1, {kCount}).to_integers()) ++counts[value];
  for (int64_t value = -1; value < 3; ++value) CHECK(std::abs(counts[value] - 10000) < 350);
  CHECK(counts.size() == 4);
}

TEST_CASE("rounding never carries a uniform draw up to its limit") {
  Backend& backend = *cpu_backends()[0];
  for (const double limit : {1.0, 0.0, -1.0}) {
    const Tensor x =
        backend.draw({Draw::Kind::Uniform, limit - 1, limit}, 1, DType::BFloat16, {1, kCount, 1});
    const Tensor wide = backend.cast(x, DType::Float32);
    CHECK(backend.reduce(Combine::Max, wide, kReference).at(0) < limit);
    CHECK(backend.reduce(Combine::Min, wide, kReference).at(0) >= limit - 1);
  }
}

}  // namespace detcheck
