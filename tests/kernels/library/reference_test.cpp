#include <detcheck/reference.h>
#include <doctest/doctest.h>

#include <cmath>

namespace detcheck::reference {

TEST_CASE("an op takes attributes, skips inputs and gives several results") {
  const Array x = Array::of<float>({2, 2}, {1, 5, 4, 2});
  const std::vector<Array> top = run("TopK", {x, Array::of<int64_t>({1}, {1})}, {{"axis", 0}}, 2);
  CHECK(top[0].shape == std::vector<int64_t>{1, 2});
  CHECK(top[0].values<float>() == std::vector<float>{4, 5});
  CHECK(top[1].values<int64_t>() == std::vector<int64_t>{1, 0});
  CHECK(run("Clip", {x, {}, Array::of<float>({}, {3})})[0].values<float>() == std::vector<float>{1, 3, 3, 2});
  const Array half = run("Cast", {x}, {{"to", "bfloat16"}})[0];
  CHECK((half.type == Type::BFloat16 && half.bytes.size() == 8));
  CHECK(run("Log", {Array::of<double>({1}, {0})})[0].values<double>()[0] == -HUGE_VAL);
}

TEST_CASE("the number of threads changes no bit") {
  std::vector<float> terms(300000);
  for (size_t i = 0; i < terms.size(); ++i) terms[i] = std::sin(static_cast<float>(i));
  const Array x = Array::of<float>({std::ssize(terms)}, terms);
  const Array sum = run("ReduceSum", {x}, {}, 1, 1)[0];
  CHECK(fingerprint(run("ReduceSum", {x}, {}, 1, 3)[0]) == fingerprint(sum));
  CHECK(fingerprint(run("Neg", {sum})[0]) != fingerprint(sum));
}

TEST_CASE("bad input throws") {
  const Array x = Array::of<float>({2}, {1, 2});
  CHECK_THROWS_WITH_AS(run("Neg", {Array::of<float>({3}, {1, 2})}),
                       "8 bytes are no float32 tensor of shape [3]", std::runtime_error);
  CHECK_THROWS_WITH(run("Rleu", {x}), doctest::Contains("did you mean `Relu`"));
  CHECK_THROWS_WITH(run("Gather", {x, Array::of<int64_t>({1}, {2})}), doctest::Contains("Gather: "));
  CHECK_THROWS_AS(run("Neg", {x}, {}, 2), std::runtime_error);
  CHECK_THROWS_AS(run("Assign", {x, x}), std::runtime_error);
  CHECK_THROWS_AS(x.values<int32_t>(), std::runtime_error);
}

}  // namespace detcheck::reference
