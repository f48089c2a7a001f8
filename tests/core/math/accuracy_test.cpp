// The error of each transcendental function, in units of the last place, against MPFR.

#include <doctest/doctest.h>
#include <mpfr.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "core/math/pow.h"
#include "core/math/sigmoids.h"
#include "core/math/trigonometry.h"

namespace detcheck {
namespace {

constexpr int kSamples = 3000;
constexpr double kAllowedUlps = 2;

class Precise {
 public:
  explicit Precise(double value = 0) {
    mpfr_init2(value_, 128);
    mpfr_set_d(value_, value, MPFR_RNDN);
  }
  Precise(const Precise&) = delete;
  Precise& operator=(const Precise&) = delete;
  ~Precise() { mpfr_clear(value_); }
  operator mpfr_ptr() { return value_; }

 private:
  mpfr_t value_;
};

using ExactFunction = int (*)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);

int exact_sigmoid(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding) {
  mpfr_neg(y, x, rounding);
  mpfr_exp(y, y, rounding);
  mpfr_add_ui(y, y, 1, rounding);
  return mpfr_ui_div(y, 1, y, rounding);
}

int exact_softplus(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding) {
  if (mpfr_cmp_si(x, 1000) > 0) return mpfr_set(y, x, rounding);
  mpfr_exp(y, x, rounding);
  return mpfr_log1p(y, y, rounding);
}

// Infinite for the wrong kind of result, or a zero of the wrong sign.
template <class T>
double ulps_between(T result, mpfr_ptr exact) {
  using Limits = std::numeric_limits<T>;
  const T nearest = math::kIsSingle<T> ? mpfr_get_flt(exact, MPFR_RNDN) : mpfr_get_d(exact, MPFR_RNDN);
  if (std::isnan(nearest) || std::isnan(result))
    return std::isnan(nearest) == std::isnan(result) ? 0 : HUGE_VAL;
  if (std::signbit(nearest) != std::signbit(result)) return HUGE_VAL;
  if (std::isinf(nearest) || std::isinf(result)) return nearest == result ? 0 : HUGE_VAL;
  const int exponent = std::ilogb(std::max(std::abs(nearest), Limits::min()));
  Precise error;
  mpfr_sub_d(error, exact, result, MPFR_RNDN);
  mpfr_mul_2si(error, error, Limits::digits - 1 - exponent, MPFR_RNDN);
  return std::abs(mpfr_get_d(error, MPFR_RNDN));
}

template <class T>
std::vector<T> special_values() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {Limits::quiet_NaN()};
  for (const T size : {T(0), Limits::denorm_min(), Limits::min(), T(0.5), T(1), T(2), T(2.5), T(3),
                       T(8388609), Limits::max(), Limits::infinity()}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

// The special values, any bit pattern, and ranges up to where exp overflows.
template <class T>
std::vector<T> samples(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<T> values = special_values<T>();
  for (int i = 0; i < kSamples; ++i) {
    values.push_back(bit_cast<T>(static_cast<math::BitsOf<T>>(random())));
    for (const double limit : {1.0, 2.0, 6.0, 20.0, double{math::kExpLimit<T>}}) {
      values.push_back(limit * (static_cast<double>(random()) * 0x1p-63 - 1));
    }
  }
  return values;
}

template <class T>
void check_accuracy(const std::string& name, T (*function)(T), ExactFunction exact) {
  double worst = 0;
  T worst_at = 0;
  for (const T x : samples<T>(1)) {
    Precise y;
    exact(y, Precise(x), MPFR_RNDN);
    if (const double error = ulps_between(function(x), y); error > worst) {
      worst = error;
      worst_at = x;
    }
  }
  INFO(name, " at ", worst_at);
  CHECK(worst <= kAllowedUlps);
}

}  // namespace

TEST_CASE_TEMPLATE("functions of one number are within 2 ulp", T, float, double) {
  check_accuracy<T>(
      "exp", [](T x) { return math::exp(x); }, mpfr_exp);
  check_accuracy<T>(
      "log", [](T x) { return math::log(x); }, mpfr_log);
  check_accuracy<T>(
      "log1p", [](T x) { return math::log1p(x); }, mpfr_log1p);
  check_accuracy<T>(
      "tanh", [](T x) { return math::tanh(x); }, mpfr_tanh);
  check_accuracy<T>(
      "erf", [](T x) { return math::erf(x); }, mpfr_erf);
  check_accuracy<T>(
      "sigmoid", [](T x) { return math::sigmoid(x); }, exact_sigmoid);
  check_accuracy<T>(
      "softplus", [](T x) { return math::softplus(x); }, exact_softplus);
  check_accuracy<T>(
      "sin", [](T x) { return math::sin(x); }, mpfr_sin);
  check_accuracy<T>(
      "cos", [](T x) { return math::cos(x); }, mpfr_cos);
  check_accuracy<T>(
      "acos", [](T x) { return math::acos(x); }, mpfr_acos);
}

TEST_CASE("sine and cosine stay accurate beside a multiple of a quarter turn") {
  // The last is the float64 that lies nearest to one.
  for (const double x : {1.5707963267948966, 3.141592653589793, 4.71238898038469, 0x1.6ac5b262ca1ffp+849}) {
    Precise y;
    mpfr_sin(y, Precise(x), MPFR_RNDN);
    CHECK(ulps_between(math::sin(x), y) <= kAllowedUlps);
    mpfr_cos(y, Precise(x), MPFR_RNDN);
    CHECK(ulps_between(math::cos(x), y) <= kAllowedUlps);
  }
}

TEST_CASE_TEMPLATE("pow is within 2 ulp, and has C's special cases", T, float, double) {
  double worst = 0;
  std::pair<T, T> worst_at;
  const auto measure = [&](T x, T y) {
    Precise exact;
    mpfr_pow(exact, Precise(x), Precise(y), MPFR_RNDN);
    if (const double error = ulps_between(math::pow(x, y), exact); error > worst) {
      worst = error;
      worst_at = {x, y};
    }
  };
  for (const T x : special_values<T>()) {
    for (const T y : special_values<T>()) measure(x, y);
  }
  const std::vector<T> bases = samples<T>(2);
  const std::vector<T> exponents = samples<T>(3);
  for (size_t i = 0; i < bases.size(); i += 5) {
    measure(std::abs(bases[i]), exponents[i]);
    measure(bases[i], std::round(exponents[i]));
    // Results across the whole range, where the logarithm's error is magnified most.
    measure(std::abs(bases[i]), exponents[i] / std::log(std::abs(bases[i])));
  }
  INFO("at ", worst_at.first, ", ", worst_at.second);
  CHECK(worst <= kAllowedUlps);
}

TEST_CASE_TEMPLATE("a power that the type can hold is exact", T, float, double) {
  for (int base = 1; base <= 10; ++base) {
    T product = 1;
    for (int exponent = 0; exponent <= 7; ++exponent, product *= base) {
      CHECK(math::pow(T(base), T(exponent)) == product);
    }
    CHECK(math::pow(T(base * base), T(0.5)) == base);
  }
}

}  // namespace detcheck
