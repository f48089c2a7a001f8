#include <numbers>

#include "tests/core/ops/row.h"

namespace detcheck {
namespace {

using enum Accuracy;

Shape common_shape(const Call& c) {
  Shape shape;
  for (const auto& input : c.inputs) shape = input ? broadcast(shape, input->shape).value() : shape;
  return shape;
}

template <class Function>
Array mapped(const Call& c, const Function& function) {
  Array result = c[0];
  for (double& value : result.values) value = function(value);
  return result;
}

Array folded(const Call& c, double (*function)(double, double)) {
  return generate(common_shape(c), [&](const Shape& at) {
    double result = c[0][at];
    for (size_t i = 1; i < c.inputs.size(); ++i) result = function(result, c[i][at]);
    return result;
  });
}

std::vector<Case> unary_cases(bool is_positive = false, const std::string& attributes = "") {
  std::vector<Case> cases;
  for (const Shape& shape : std::vector<Shape>{{}, {3, 11}, {2, 0}, {kMany}}) {
    cases.push_back({{is_positive ? positive(shape) : any(shape)}, attributes});
  }
  return cases;
}

// The first case meets every special value with every other.
std::vector<Case> binary_cases(bool first_is_positive = false) {
  std::vector<Case> cases;
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{{{9, 1}, {9}},
                                                                 {{3, 7}, {3, 7}},
                                                                 {{}, {5}},
                                                                 {{2, 1, 3}, {1, 4, 1}},
                                                                 {{0, 3}, {3}},
                                                                 {{kMany}, {}}}) {
    cases.push_back({{first_is_positive ? positive(a) : any(a), any(b)}});
  }
  return cases;
}

std::vector<Case> operator+(std::vector<Case> cases, const std::vector<Case>& more) {
  cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

Row unary(const char* op, Accuracy accuracy, double (*function)(double), bool is_positive = false) {
  return {op, accuracy, [=](const Call& c) { return Results{mapped(c, function)}; },
          unary_cases(is_positive)};
}

// Its slope is 0 at the jumps too.
Row rounding(const char* op, double (*function)(double)) {
  Row row = unary(op, Exact, function);
  row.cases.push_back({{given({6}, {-2.5, -0.5, 0.5, 1.5, 2.5, 3})}});
  row.stops_gradient = true;
  return row;
}

Row binary(const char* op, Accuracy accuracy, double (*function)(double, double),
           std::vector<Case> cases = binary_cases()) {
  return {op, accuracy, [=](const Call& c) { return Results{folded(c, function)}; }, std::move(cases)};
}

Row giving_bools(Row row) {
  row.definition = [inner = row.definition](const Call& c) { return Results{inner(c)[0].as(DType::Bool)}; };
  return row;
}

Row predicate(const char* op, double (*function)(double, double)) {
  return giving_bools(binary(op, Exact, function));
}

Results gelu(const Call& c) {
  const bool approximate = c.text("approximate", "none") == "tanh";
  return {mapped(c, [&](double x) {
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    return x / 2 * (1 + (approximate ? std::tanh(inner) : std::erf(x / std::numbers::sqrt2)));
  })};
}

Results leaky_relu(const Call& c) {
  return {mapped(c, [&](double x) { return x > 0 ? x : x * c.get("alpha", 0.01); })};
}

Results is_inf(const Call& c) {
  return {mapped(c, [&](double x) {
    return std::isinf(x) && c.integer(x < 0 ? "detect_negative" : "detect_positive", 1) != 0;
  })};
}

Results clip(const Call& c) {
  return {mapped(c, [&](double x) {
    if (c.given(1)) x = greater(x, c[1].values[0]);
    return c.given(2) ? lesser(x, c[2].values[0]) : x;
  })};
}

Results where(const Call& c) {
  return {generate(common_shape(c), [&](const Shape& at) { return c[0][at] != 0 ? c[1][at] : c[2][at]; })};
}

Row cast_row() {
  std::vector<Case> cases = unary_cases(false, R"("to": "float16")");
  for (const std::string_view name : kDTypeNames) {
    cases.push_back({{any({3, 11})}, R"("to": ")" + std::string(name) + '"'});
  }
  return {"Cast", Exact, [](const Call& c) { return Results{c[0].as(*dtype_named(c.text("to", "")))}; },
          cases};
}

}  // namespace

std::vector<Row> elementwise_rows() {
  const std::vector<Case> variadic = {{{any({5})}}, {{any({2, 3}), any({3}), any({2, 1})}}};
  const std::vector<Case> powers = {{{any({7}), indices({3, 1}, {2, 3, -1})}},
                                    {{any({7}), fixed(DType::Float32, {}, {2})}},
                                    {{positive({7}), fixed(DType::Float64, {2, 1}, {0.5, 1.25})}}};
  return {
      binary("Add", Exact, [](double a, double b) { return a + b; }),
      binary("Sub", Exact, [](double a, double b) { return a - b; }),
      binary("Mul", Exact, [](double a, double b) { return a * b; }),
      binary("Div", Exact, [](double a, double b) { return a / b; }),
      binary("Pow", Relative, std::pow, binary_cases(true) + powers),
      binary("Min", Exact, lesser, binary_cases() + variadic),
      binary("Max", Exact, greater, binary_cases() + variadic),
      unary("Neg", Exact, [](double x) { return -x; }),
      unary("Abs", Exact, std::fabs),
      unary("Sign", Exact, [](double x) { return std::isnan(x) ? x : (x > 0) - (x < 0); }),
      unary("Sqrt", Exact, std::sqrt, true),
      unary("Reciprocal", Exact, [](double x) { return 1 / x; }),
      unary("Exp", Relative, std::exp),
      unary("Log", Relative, std::log, true),
      rounding("Floor", std::floor),
      rounding("Round", std::nearbyint),
      unary("Sin", Relative, std::sin),
      unary("Cos", Relative, std::cos),
      {"Acos",
       Relative,
       [](const Call& c) { return Results{mapped(c, [](double x) { return std::acos(x); })}; },
       {{{given({7}, {-0.875, -0.5, -0.25, 0, 0.125, 0.625, 0.75})}}, {{any({kMany})}}}},
      {"LeakyRelu", Relative, leaky_relu, unary_cases() + unary_cases(false, R"("alpha": 1.5)")},
      unary("Tanh", Relative, std::tanh),
      unary("Erf", Relative, std::erf),
      unary("Sigmoid", Relative, [](double x) { return 1 / (1 + std::exp(-x)); }),
      unary("Softplus", Relative, [](double x) { return std::log1p(std::exp(x)); }),
      unary("Relu", Exact, [](double x) { return x < 0 ? 0 : x; }),
      {"Gelu", Absolute, gelu, unary_cases() + unary_cases(false, R"("approximate": "tanh")")},
      predicate("Equal", [](double a, double b) -> double { return a == b; }),
      predicate("Less", [](double a, double b) -> double { return a < b; }),
      predicate("LessOrEqual", [](double a, double b) -> double { return a <= b; }),
      predicate("Greater", [](double a, double b) -> double { return a > b; }),
      predicate("GreaterOrEqual", [](double a, double b) -> double { return a >= b; }),
      predicate("And", [](double a, double b) { return a * b; }),
      predicate("Or", [](double a, double b) { return a + b; }),
      unary("Not", Exact, [](double x) { return 1 - x; }),
      giving_bools(unary("IsNaN", Exact, [](double x) -> double { return std::isnan(x); })),
      giving_bools({"IsInf", Exact, is_inf,
                    unary_cases() + std::vector<Case>{{{any({9})}, R"("detect_negative": 0)"},
                                                      {{any({9})}, R"("detect_positive": 0)"}}}),
      {"Clip", Exact, clip,
       unary_cases() + std::vector<Case>{{{any({3, 11}), any({}), positive({})}},
                                         {{any({3, 11}), positive({}), any({})}},
                                         {{any({9}), any({})}},
                                         {{any({9}), skip(), any({})}},
                                         {{any({kMany}), any({}), positive({})}}}},
      {"Where",
       Exact,
       where,
       {{{any({3, 11}, DType::Bool), any({3, 11}), any({3, 11})}},
        {{any({4, 1, 1}, DType::Bool), any({3, 1}), any({5})}},
        {{any({0}, DType::Bool), any({}), any({1})}},
        {{any({kMany}, DType::Bool), any({kMany}), any({})}}}},
      cast_row(),
      unary("Identity", Exact, [](double x) { return x; }),
      {"StopGradient", Exact, [](const Call& c) { return Results{c[0]}; }, unary_cases(), true},
      {"Assign",
       Exact,
       [](const Call& c) { return Results{folded(c, [](double, double value) { return value; })}; },
       {{{any({3, 5}), any({3, 5})}},
        {{any({3, 5}), any({5})}},
        {{any({0}), any({})}},
        {{any({kMany}), any({})}}},
       true},
  };
}

}  // namespace detcheck
