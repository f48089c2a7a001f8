#include "probes/checks/compare/rounding.h"

#include <doctest/doctest.h>

#include <cmath>

namespace detcheck {
namespace {

// A float32 sum whose other side runs backwards, and may lose its first term.
class Sum : public Inspector {
 public:
  Sum(const std::vector<double>& terms, bool drops_term)
      : terms_(Tensor::from_doubles(DType::Float32, {std::ssize(terms)}, terms)), drops_term_(drops_term) {}

  std::optional<SideGap> gap() {
    return measure_gap({.reads = {{.shape = terms_.shape()}}, .writes = {{}}}, *this);
  }
  Tensor operand(size_t /*read*/) override { return terms_; }
  Tensor result(size_t /*write*/) override { return replay({}, Mode::Same)[0]; }
  std::vector<Tensor> replay(const std::vector<Tensor>& substitutes, Mode mode) override {
    const Tensor& terms = substitutes.empty() ? terms_ : substitutes[0];
    const bool other = mode == Mode::OtherSide;
    double total = 0;
    for (int64_t i = 0; i < terms.size() - (other && drops_term_ ? 1 : 0); ++i) {
      total += terms.at(other ? terms.size() - 1 - i : i);
      if (mode != Mode::Float64) total = static_cast<float>(total);
    }
    return {
        Tensor::from_doubles(mode == Mode::Float64 ? DType::Float64 : DType::Float32, {}, std::array{total})};
  }

 private:
  Tensor terms_;
  bool drops_term_;
};

TEST_CASE("cancellation is rounding, and a lost term is not") {
  const std::optional<SideGap> cancelled = Sum({1e8, -1e8, 1}, false).gap();
  REQUIRE(cancelled);
  CHECK(cancelled->difference.first == 1);
  CHECK(cancelled->difference.second == 0);
  CHECK(cancelled->is_rounding);
  CHECK(cancelled->errors.value().first == 0);
  CHECK(cancelled->errors.value().second == 1);

  std::vector<double> waves(500);
  for (size_t i = 0; i < waves.size(); ++i) waves[i] = std::cos(static_cast<double>(i));
  CHECK(Sum(waves, false).gap().value().is_rounding);
  CHECK_FALSE(Sum(waves, true).gap().value().is_rounding);
  CHECK_FALSE(Sum({1, 2, 3}, false).gap());
}

// Sums each row; the other side is wrong by `error` in the last.
class RowSums : public Inspector {
 public:
  explicit RowSums(double error) : error_(error) {}

  Tensor operand(size_t /*read*/) override {
    return Tensor::from_doubles(DType::Float32, {2, 2}, std::array{3e6, 1e6, 0x1p-10, 0x1p-10});
  }
  Tensor result(size_t /*write*/) override { return replay({}, Mode::Same)[0]; }
  std::vector<Tensor> replay(const std::vector<Tensor>& substitutes, Mode mode) override {
    const Tensor x = substitutes.empty() ? operand(0) : substitutes[0];
    const std::array sums = {x.at(0) + x.at(1), x.at(2) + x.at(3) + (mode == Mode::OtherSide ? error_ : 0)};
    return {Tensor::from_doubles(mode == Mode::Float64 ? DType::Float64 : DType::Float32, {2}, sums)};
  }

 private:
  double error_;
};

TEST_CASE("a large element does not excuse a wrong small one") {
  for (const double error : {0x1p-32, 0x1p-16}) {
    RowSums op(error);
    const SideGap gap = measure_gap({.reads = {{.shape = {2, 2}}}, .writes = {{}}}, op).value();
    CHECK(gap.is_rounding == (error == 0x1p-32));
  }
}

}  // namespace
}  // namespace detcheck
