// Bags, histograms and CTC.

#include <algorithm>

#include "tests/core/ops/terms.h"

namespace detcheck {
namespace {

using enum Accuracy;

Results embedding_bag(const Call& c) {
  const Shape indices = c[1].integers();
  const Shape offsets = joined(c[2].integers(), {std::ssize(indices)});
  const std::string mode = c.text("mode", "mean");
  return {generate({c[2].shape[0], c[0].shape[1]}, [&](const Shape& at) {
    Terms terms;
    for (int64_t i = offsets[at[0]]; i < offsets[at[0] + 1]; ++i) {
      terms.push_back(c[0][{indices[i], at[1]}] * (c.given(3) ? c[3].values[i] : 1));
    }
    if (terms.empty()) return 0.0;
    return mode == "max" ? greatest_of(terms) : (mode == "sum" ? sum_of(terms) : mean_of(terms));
  })};
}

Results histogram(const Call& c) {
  const int64_t bins = c.integer("bins", 100);
  const double low = c[1].values[0];
  const double high = c[2].values[0];
  const auto edge = [&](int64_t bin) {
    return low + (high - low) * static_cast<double>(bin) / static_cast<double>(bins);
  };
  return {generate({bins}, [&](const Shape& at) {
            return static_cast<double>(std::ranges::count_if(c[0].values, [&](double x) {
              return x >= edge(at[0]) && (at[0] + 1 == bins ? x <= high : x < edge(at[0] + 1));
            }));
          }).as(DType::Int64)};
}

// Over every path through these frames that spells the labels, and ends in a blank or else in a label.
double likelihood(const Call& c, int64_t sample, int64_t frames, const Shape& labels, bool ends_in_blank) {
  const int64_t blank = c.integer("blank", 0);
  double sum = 0;
  for_each_index(Shape(frames, c[0].shape[2]), [&](const Shape& path) {
    Shape spelt;
    double logarithm = 0;
    for (int64_t t = 0; t < frames; ++t) {
      if (path[t] != blank && (t == 0 || path[t] != path[t - 1])) spelt.push_back(path[t]);
      logarithm += c[0][{t, sample, path[t]}];
    }
    if (spelt == labels && (path.empty() || path.back() == blank) == ends_in_blank)
      sum += std::exp(logarithm);
  });
  return sum;
}

Results ctc_loss(const Call& c) {
  const int64_t width = c[1].shape[1];
  const auto labels_of = [&](int64_t n, int64_t count) {
    return part_of(c[1].integers(), n * width, n * width + count);
  };
  const Array losses = generate(c[2].shape, [&](const Shape& at) {
    const Shape labels = labels_of(at[0], c[3].integers()[at[0]]);
    const int64_t frames = c[2].integers()[at[0]];
    const double sum =
        likelihood(c, at[0], frames, labels, true) + likelihood(c, at[0], frames, labels, false);
    return sum == 0 && c.integer("zero_infinity", 0) != 0 ? 0 : -std::log(sum);
  });
  const Array alphas = generate({c[0].shape[1], c[0].shape[0], 2 * width + 1}, [&](const Shape& at) {
    if (at[1] >= c[2].integers()[at[0]] || at[2] > 2 * c[3].integers()[at[0]]) return -HUGE_VAL;
    return std::log(likelihood(c, at[0], at[1] + 1, labels_of(at[0], (at[2] + 1) / 2), at[2] % 2 == 0));
  });
  return {losses, alphas};
}

}  // namespace

std::vector<Row> sequence_rows() {
  const Input scores = given({4, 3, 3}, {-0.5, -1.25, -2, -0.75, -1.5, -0.25, -3, -1, -1.75, -0.125, -2.5});
  const Input picked = list({3, 0, 3, 1, 2, 2});
  return {
      {"EmbeddingBag",
       Absolute,
       embedding_bag,
       {{{any({4, 3}), picked, list({0, 3, 3, 4})}},
        {{any({4, 3}), picked, list({0, 3, 3, 4})}, R"("mode": "max")"},
        {{any({4, 2}), picked, list({0, 2}), any({6})}, R"("mode": "sum")"},
        {{any({4, 2}), list({}), list({0, 0})}, R"("mode": "max")"},
        {{any({4, 2}), list({}), list({})}}}},
      {"Histogram",
       Exact,
       histogram,
       {{{any({5, 9}), given({}, {-1.75}), given({}, {2.25})}, R"("bins": 8)"},
        {{given({4}, {-1, 0, 1, 1.5}), given({}, {-1}), given({1}, {1})}, R"("bins": 2)"},
        {{any({kMany}), given({}, {0}), given({}, {4})}, R"("bins": 16)"}}},
      {"CTCLoss",
       Absolute,
       ctc_loss,
       {{{scores, indices({3, 2}, {1, 1, 2, 1, 2, 9}), list({4, 3, 2}), list({2, 2, 1})}},
        {{scores, indices({3, 2}, {0, 0, 1, 0, 0, 0}), list({2, 4, 0}), list({2, 0, 0})},
         R"("blank": 2, "zero_infinity": 1)"}},
       false,
       1},
  };
}

}  // namespace detcheck
