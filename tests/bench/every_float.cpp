// The worst error of each transcendental kernel over all float32 inputs, against the C library's float64.

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>
#include <future>
#include <limits>

#include "kernels/cpu/cpu_backend.h"

namespace detcheck {
namespace {

constexpr double kAllowedUlps = 2;
constexpr uint64_t kBatch = 1 << 14;
constexpr double kExponent = 2.5;

struct Function {
  const char* name;
  Fn fn;
  double (*exact)(double);
};

constexpr std::array<Function, 10> kFunctions = {{
    {"exp", Fn::Exp, [](double x) { return std::exp(x); }},
    {"log", Fn::Log, [](double x) { return std::log(x); }},
    {"tanh", Fn::Tanh, [](double x) { return std::tanh(x); }},
    {"erf", Fn::Erf, [](double x) { return std::erf(x); }},
    {"sigmoid", Fn::Sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"softplus", Fn::Softplus, [](double x) { return x > 100 ? x : std::log1p(std::exp(x)); }},
    {"sin", Fn::Sin, [](double x) { return std::sin(x); }},
    {"cos", Fn::Cos, [](double x) { return std::cos(x); }},
    {"acos", Fn::Acos, [](double x) { return std::acos(x); }},
    {"pow(x, 2.5)", Fn::Pow, [](double x) { return std::pow(x, kExponent); }},
}};

// Infinite for the wrong kind of result, or a zero of the wrong sign.
double ulps_between(float result, double exact) {
  const auto nearest = static_cast<float>(exact);
  if (std::isnan(nearest) || std::isnan(result))
    return std::isnan(nearest) == std::isnan(result) ? 0 : HUGE_VAL;
  if (std::signbit(nearest) != std::signbit(result)) return HUGE_VAL;
  if (std::isinf(nearest) || std::isinf(result)) return nearest == result ? 0 : HUGE_VAL;
  const auto binade = std::bit_cast<float>(std::bit_cast<uint32_t>(nearest) & 0x7f800000U);
  return std::abs(result - exact) * 0x1p23 / std::max(binade, std::numeric_limits<float>::min());
}

struct Worst {
  double ulps = 0;
  float at = 0;
};

Worst worst_in_share(const Function& function, int share, int shares) {
  const std::shared_ptr<Backend> backend = make_cpu_backend(1, available_isas().front());
  std::vector<Tensor> operands = {Tensor::uninitialized(DType::Float32, {kBatch})};
  if (function.fn == Fn::Pow)
    operands.push_back(Tensor::from_doubles(DType::Float32, {}, std::array{kExponent}));
  Worst worst;
  for (uint64_t first = share * kBatch; first <= UINT32_MAX; first += shares * kBatch) {
    auto* inputs = operands[0].data<float>();
    for (uint64_t i = 0; i < kBatch; ++i) inputs[i] = std::bit_cast<float>(static_cast<uint32_t>(first + i));
    const Tensor results = backend->map(function.fn, operands, {kBatch});
    for (uint64_t i = 0; i < kBatch; ++i) {
      const double ulps = ulps_between(results.data<float>()[i], function.exact(inputs[i]));
      if (ulps > worst.ulps) worst = {ulps, inputs[i]};
    }
  }
  return worst;
}

bool check(const Function& function) {
  std::vector<std::future<Worst>> shares(available_threads());
  for (int i = 0; i < available_threads(); ++i) {
    shares[i] = std::async(std::launch::async, worst_in_share, function, i, available_threads());
  }
  Worst worst;
  for (std::future<Worst>& share : shares) {
    if (const Worst found = share.get(); found.ulps > worst.ulps) worst = found;
  }
  fmt::print("| {} | {:.2f} | {} |\n", function.name, worst.ulps, worst.at);
  return std::fflush(stdout) == 0 && worst.ulps <= kAllowedUlps;
}

}  // namespace
}  // namespace detcheck

int main() {
  std::puts("| Function | Worst error, in ulp | At |\n|---|---|---|");
  bool all_hold = true;
  for (const auto& function : detcheck::kFunctions) all_hold = detcheck::check(function) && all_hold;
  return all_hold ? 0 : 1;
}
