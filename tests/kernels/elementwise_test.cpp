#include <array>
#include <cfenv>

#include "core/base/error.h"
#include "core/math/ieee.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

constexpr std::array kAllTypes = {DType::Float32, DType::Float64, DType::Float16, DType::BFloat16,
                                  DType::Int32,   DType::Int64,   DType::Bool};

// Half are any bit pattern, among them denormals and NaNs with payloads.
Tensor awkward_tensor(DType dtype, int64_t count, uint64_t seed) {
  Tensor x = random_tensor(dtype, {count}, seed);
  std::mt19937_64 random(seed);
  for (size_t i = 0; i < x.byte_size() / 2 && dtype != DType::Bool; ++i) {
    x.bytes()[i] = static_cast<std::byte>(random() % 4 == 0 ? 0xff * (random() % 2) : random());
  }
  return x;
}

bool has_foreign_nan(const Tensor& x) {
  return visit_dtype(x.dtype(), [&]<class T>(std::type_identity<T>) {
    Tensor canonical = Tensor::uninitialized(x.dtype(), x.shape());
    for (int64_t i = 0; i < x.size(); ++i) canonical.data<T>()[i] = math::canonical(x.data<T>()[i]);
    return !same_bits(x, canonical);
  });
}

}  // namespace

TEST_CASE("every function of floats gives the same bits everywhere, and only the canonical NaN") {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const std::array operands = {awkward_tensor(dtype, 20011, 1), awkward_tensor(dtype, 20011, 2)};
    for (int number = 0; number < static_cast<int>(Fn::And); ++number) {
      INFO(name_of(dtype), ", function ", number);
      const auto fn = static_cast<Fn>(number);
      const bool unary = (fn >= Fn::Neg && fn <= Fn::Round) || fn >= Fn::IsNaN;
      const auto map = [&](Backend& b) {
        return b.map(fn, std::span(operands).first(unary ? 1 : 2), {20011});
      };
      const Tensor first = map(*cpu_backends()[0]);
      check_on_all_backends(first, map);
      CHECK_FALSE(has_foreign_nan(first));
    }
  }
}

TEST_CASE("operands broadcast across blocks and threads") {
  const Shape shape = {37, 3, 331};
  for (const Shape& other : std::vector<Shape>{{}, {331}, {37, 1, 1}, {3, 1}, {37, 1, 331}}) {
    const std::array operands = {random_tensor(DType::Int64, other, 1),
                                 random_tensor(DType::Int64, shape, 2)};
    const Shape strides = broadcast_strides(other, shape);
    const Tensor expected = Tensor::uninitialized(DType::Int64, shape);
    for (int64_t i = 0; i < expected.size(); ++i) {
      const int64_t at = i / 993 * strides[0] + i / 331 % 3 * strides[1] + i % 331 * strides[2];
      expected.data<int64_t>()[i] = operands[0].data<int64_t>()[at] - operands[1].data<int64_t>()[i];
    }
    check_on_all_backends(expected, [&](Backend& backend) { return backend.map(Fn::Sub, operands, shape); });
  }
}

TEST_CASE("a cast between any two types equals the plain conversion") {
  for (const DType from : kAllTypes) {
    const Tensor x = awkward_tensor(from, 17001, 1);
    for (const DType to : kAllTypes) {
      if (to == from) continue;
      INFO(name_of(from), " to ", name_of(to));
      const Tensor expected = x.converted(to);
      visit_dtype(to, [&]<class T>(std::type_identity<T>) {
        for (T& element : std::span(expected.data<T>(), expected.size())) element = math::canonical(element);
      });
      check_on_all_backends(expected, [&](Backend& backend) { return backend.cast(x, to); });
    }
  }
}

TEST_CASE("copies and gathers move elements of any width") {
  for (const DType dtype : {DType::Bool, DType::Float16, DType::Float32, DType::Int64}) {
    const size_t width = size_of(dtype);
    const Tensor x = random_tensor(dtype, {3, 101, 67}, 1);
    const Tensor rows = random_rows(150, 101, 2);
    const Tensor turned = Tensor::uninitialized(dtype, {67, 303});
    const Tensor gathered = Tensor::uninitialized(dtype, {3, 150, 67});
    for (int64_t i = 0; i < turned.size(); ++i) {
      std::memcpy(turned.bytes() + i * width, x.bytes() + (i % 303 * 67 + 66 - i / 303) * width, width);
    }
    for (int64_t row = 0; row < 450; ++row) {
      const int64_t source = row / 150 * 101 + rows.data<int64_t>()[row % 150];
      std::memcpy(gathered.bytes() + row * 67 * width, x.bytes() + source * 67 * width, 67 * width);
    }
    check_on_all_backends(gathered, [&](Backend& backend) { return backend.gather(x, rows); });
    check_on_all_backends(turned, [&](Backend& backend) {
      Tensor target = backend.allocate(dtype, turned.shape());
      backend.copy(x, {66, {-1, 67}}, target, {0, {303, 1}}, turned.shape());
      return target;
    });
  }
}

TEST_CASE("the caller's rounding mode changes no result, and is kept") {
  const std::array operands = {random_tensor(DType::Float32, {50000}, 1)};
  const auto exponentials = [&](Backend& backend) { return backend.map(Fn::Exp, operands, {50000}); };
  const Tensor expected = exponentials(*cpu_backends()[0]);
  std::fesetround(FE_UPWARD);
  const Tensor result = exponentials(*make_cpu_backend(3, available_isas().front()));
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  CHECK(same_bits(result, expected));
  CHECK(mode == FE_UPWARD);
}

TEST_CASE("impossible settings and types are refused") {
  CHECK_THROWS_AS(make_cpu_backend(0, "scalar"), Error);
  CHECK_THROWS_WITH_AS(make_cpu_backend(1, "mmx"), doctest::Contains("scalar"), Error);
  const std::array integers = {random_tensor(DType::Int32, {2}, 1)};
  CHECK_THROWS_AS(cpu_backends()[0]->map(Fn::Exp, integers, {2}), Error);
}

}  // namespace detcheck
