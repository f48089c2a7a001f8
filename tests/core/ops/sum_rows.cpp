// Products, reductions and the layers that are built on them.

#include "tests/core/ops/terms.h"

namespace detcheck {
namespace {

using enum Accuracy;

Results matmul(const Call& c) {
  Array a = c[0];
  Array b = c[1];
  if (a.rank() == 1) a.shape = joined({1}, a.shape);
  if (b.rank() == 1) b.shape.push_back(1);
  Shape batch = broadcast(part_of(a.shape, 0, a.rank() - 2), part_of(b.shape, 0, b.rank() - 2)).value();
  const int64_t row_axis = std::ssize(batch);
  Array result = generate(joined(batch, {a.shape[a.rank() - 2], b.shape.back()}), [&](const Shape& at) {
    double sum = 0;
    for (int64_t k = 0; k < a.shape.back(); ++k)
      sum += a[with(at, row_axis + 1, k)] * b[with(at, row_axis, k)];
    return sum;
  });
  if (c[0].rank() > 1) batch.push_back(result.shape[row_axis]);
  if (c[1].rank() > 1) batch.push_back(result.shape.back());
  return {{batch, result.values}};
}

Results gemm(const Call& c) {
  const int64_t a_depth = 1 - c.integer("transA", 0);
  const int64_t b_depth = c.integer("transB", 0);
  const double beta = c.get("beta", 1.0);
  return {generate({c[0].shape[1 - a_depth], c[1].shape[1 - b_depth]}, [&](const Shape& at) {
    double sum = 0;
    for (int64_t k = 0; k < c[0].shape[a_depth]; ++k) {
      sum += c[0][with({at[0], at[0]}, a_depth, k)] * c[1][with({at[1], at[1]}, b_depth, k)];
    }
    return c.get("alpha", 1.0) * sum + (c.given(2) && beta != 0 ? beta * c[2][at] : 0);
  })};
}

double norm_of(const Terms& terms) {
  return std::sqrt(fold(terms, 0, [](double sum, double term) { return sum + term * term; }));
}

Results reduce(const Call& c, const Reducer& reducer) {
  const Shape axes = c.given(1) ? c[1].integers() : Shape{};
  std::vector<bool> named(c[0].rank(), axes.empty() && c.integer("noop_with_empty_axes", 0) == 0);
  for (const int64_t axis : axes) named[c[0].axis(axis)] = true;
  Shape kept;
  Shape dropped;
  for (int64_t axis = 0; axis < c[0].rank(); ++axis) {
    kept.push_back(named[axis] ? 1 : c[0].shape[axis]);
    if (!named[axis]) dropped.push_back(c[0].shape[axis]);
  }
  Array result = reduced(c[0], kept, reducer);
  for (double& value : result.values) value = c.dtype == DType::Bool ? greater(value, 0) : value;
  return {{c.integer("keepdims", 1) != 0 ? kept : dropped, result.values}};
}

Row reduction(const std::string& op, Accuracy accuracy, const Reducer& reducer) {
  return {op,
          accuracy,
          [=](const Call& c) { return reduce(c, reducer); },
          {{{any({3, 5})}},
           {{any({3, 2, 5}), list({-1, 0})}, R"("keepdims": 0)"},
           {{any({2, 3, 1, 2}), list({1, 2})}},
           {{any({11, 2}), list({1})}, R"("keepdims": 0)"},
           {{any({9}), list({})}, R"("noop_with_empty_axes": 1)"},
           {{any({})}},
           {{any({0, 3}), list({1})}},
           {{any({3, 0}), list({1})}, "", op == "ReduceMean"},
           {{any({kMany, 2}), list({0})}}}};
}

Array log_softmax(const Array& x, int64_t axis) {
  const Shape kept = with(x.shape, x.axis(axis), 1);
  const Array peak = reduced(x, kept, greatest_of);
  const Array sum =
      reduced(generate(x.shape, [&](const Shape& at) { return std::exp(x[at] - peak[at]); }), kept, sum_of);
  return generate(x.shape, [&](const Shape& at) { return x[at] - peak[at] - std::log(sum[at]); });
}

Results softmax(const Call& c) {
  Array result = log_softmax(c[0], c.integer("axis", -1));
  for (double& value : result.values) value = std::exp(value);
  return {result};
}

Results dropout(const Call& c) {
  if (!c.given(2) || c[2].values[0] == 0) return {c[0], filled(c[0].shape, 1).as(DType::Bool)};
  const Array& mask = c.observed[1];
  const double kept = 1 - (c.given(1) ? c[1].values[0] : 0.5);
  return {generate(c[0].shape, [&](const Shape& at) { return c[0][at] * mask[at] / kept; }),
          mask.as(DType::Bool)};
}

Array class_loss(const Call& c, const Array& logs) {
  double total_weight = 0;
  const Array losses = generate(c[1].shape, [&](Shape at) {
    const auto label = static_cast<int64_t>(c[1][at]);
    if (label == c.integer("ignore_index", INT64_MIN)) return 0.0;
    const double weight = c.given(2) ? c[2].values[label] : 1;
    total_weight += weight;
    at.insert(at.begin() + 1, label);
    return -logs[at] * weight;
  });
  const std::string how = c.text("reduction", "mean");
  return how == "none" ? losses : filled({}, sum_of(losses.values) / (how == "mean" ? total_weight : 1));
}

Results cross_entropy(const Call& c) {
  const Array logs = log_softmax(c[0], 1);
  return {class_loss(c, logs), logs};
}

Results cumulative_sum(const Call& c) {
  const int64_t axis = c[0].axis(c[1].integers()[0]);
  const int64_t step = c.integer("reverse", 0) != 0 ? 1 : -1;
  return {generate(c[0].shape, [&](const Shape& at) {
    double sum = 0;
    for (int64_t i = at[axis] + step * c.integer("exclusive", 0); i >= 0 && i < c[0].shape[axis]; i += step) {
      sum += c[0][with(at, axis, i)];
    }
    return sum;
  })};
}

}  // namespace

std::vector<Row> sum_rows() {
  const std::vector<Case> softmax_cases = {{{any({7, 3})}},
                                           {{any({3, 2, 5})}, R"("axis": 0)"},
                                           {{any({2, 3, 2})}, R"("axis": -2)"},
                                           {{any({0, 3})}},
                                           {{any({3, 0})}},
                                           {{any({131, 127})}}};
  const std::vector<Case> class_cases = {
      {{any({5, 3}), list({2, 0, 1, 1, 0})}},
      {{any({4, 3}), list({2, -100, 1, 1}), positive({3})}, R"("ignore_index": -100)"},
      {{any({2, 3, 2}), fixed(DType::Int32, {2, 2}, {2, 0, 1, 2}), positive({3})}, R"("reduction": "sum")"},
      {{any({7, 3}), indices({7}, {2, 0, 1})}, R"("reduction": "none", "ignore_index": 1)"},
      {{any({0, 3}), list({})}, R"("reduction": "sum")"},
      {{any({131, 127}), indices({131}, {5, 126, 0})}}};
  const Input training = fixed(DType::Bool, {}, {1});
  const Input quarter = fixed(DType::Float32, {}, {0.25});
  return {
      {"MatMul",
       Absolute,
       matmul,
       {{{any({7, 3}), any({3, 5})}},
        {{any({3}), any({3})}},
        {{any({3}), any({2, 3, 2})}},
        {{any({2, 2, 3}), any({3})}},
        {{any({2, 2, 3}), any({3, 2})}},
        {{any({2, 1, 2, 3}), any({3, 3, 1})}},
        {{any({2, 2, 3}), any({1, 3, 2})}},
        {{any({2, 0}), any({0, 3})}},
        {{any({0, 2, 3}), any({3, 2})}},
        {{any({2, 3}), any({0, 3, 2})}},
        {{any({3, 1500}), any({1500, 3})}}}},
      {"Gemm",
       Absolute,
       gemm,
       {{{any({7, 3}), any({3, 5}), any({5})}},
        {{any({3, 2}), any({3, 5}), any({2, 1})}, R"("transA": 1, "beta": -0.5)"},
        {{any({2, 3}), any({5, 3}), any({})}, R"("transB": 1, "alpha": 0.5, "beta": 1.5)"},
        {{any({3, 2}), any({5, 3})}, R"("transA": 1, "transB": 1, "alpha": -2.0)"},
        {{any({2, 3}), any({3, 5}), any({2, 5})}, R"("beta": 0.0)"},
        {{any({2, 0}), any({0, 3}), any({3})}},
        {{any({0, 2}), any({2, 3}), any({3})}},
        {{any({1500, 3}), any({3, 3}), any({3})}}}},
      reduction("ReduceSum", Absolute, sum_of),
      reduction("ReduceMean", Absolute, mean_of),
      reduction("ReduceL2", Absolute, norm_of),
      reduction("ReduceMin", Exact, least_of),
      reduction("ReduceMax", Exact, greatest_of),
      {"Softmax", Absolute, softmax, softmax_cases},
      {"LogSoftmax", Absolute,
       [](const Call& c) { return Results{log_softmax(c[0], c.integer("axis", -1))}; }, softmax_cases},
      {"Dropout",
       Relative,
       dropout,
       {{{any({3, 11}), quarter, training}},
        {{any({3, 11}), skip(), training}, R"("seed": 5)"},
        {{any({9}), quarter, fixed(DType::Bool, {}, {0})}},
        {{any({9})}},
        {{any({0}), quarter, training}},
        {{any({kMany}), quarter, training}}}},
      {"SoftmaxCrossEntropyLoss", Absolute, cross_entropy, class_cases},
      {"NegativeLogLikelihoodLoss", Absolute, [](const Call& c) { return Results{class_loss(c, c[0])}; },
       class_cases},
      {"CumSum",
       Absolute,
       cumulative_sum,
       {{{any({7}), indices({}, {0})}},
        {{any({2, 5, 3}), fixed(DType::Int32, {}, {-2})}, R"("exclusive": 1)"},
        {{any({3, 4}), indices({}, {1})}, R"("reverse": 1)"},
        {{any({3, 2}), list({0})}, R"("reverse": 1, "exclusive": 1)"},
        {{any({0, 2}), indices({}, {0})}, R"("reverse": 1, "exclusive": 1)"},
        {{any({1500, 11}), indices({}, {1})}}}},
  };
}

}  // namespace detcheck
