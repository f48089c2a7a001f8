#include "tests/core/ops/terms.h"

namespace detcheck {
namespace {

using enum Accuracy;

struct Moments {
  Array mean;
  Array variance;
};

Moments moments_of(const Array& x, const Shape& kept) {
  const Array mean = reduced(x, kept, mean_of);
  const Array squares = generate(x.shape, [&](const Shape& at) { return std::pow(x[at] - mean[at], 2); });
  return {mean, reduced(squares, kept, mean_of)};
}

double inverse_root(const Call& c, double variance) {
  return 1 / std::sqrt(variance + c.get("epsilon", 1e-5));
}

Shape ones_from(const Array& x, int64_t first) {
  return joined(part_of(x.shape, 0, x.axis(first)), Shape(x.rank() - x.axis(first), 1));
}

Array standardized(const Call& c, const Array& x, const Moments& moments) {
  return generate(x.shape, [&](const Shape& at) {
    return (x[at] - moments.mean[at]) * inverse_root(c, moments.variance[at]);
  });
}

Array scaled_by_channel(const Call& c, const Array& x) {
  return generate(x.shape, [&](const Shape& at) { return x[at] * c[1].values[at[1]] + c[2].values[at[1]]; });
}

Results layer_norm(const Call& c) {
  const Moments moments = moments_of(c[0], ones_from(c[0], c.integer("axis", -1)));
  const Array standard = standardized(c, c[0], moments);
  Array inverse = moments.variance;
  for (double& value : inverse.values) value = inverse_root(c, value);
  const DType stashed = is_half(c.dtype) ? DType::Float32 : c.dtype;
  return {generate(c[0].shape,
                   [&](const Shape& at) { return standard[at] * c[1][at] + (c.given(2) ? c[2][at] : 0); }),
          moments.mean.as(stashed), inverse.as(stashed)};
}

Results rms_norm(const Call& c) {
  const Array squares = generate(c[0].shape, [&](const Shape& at) { return c[0][at] * c[0][at]; });
  const Array means = reduced(squares, ones_from(c[0], c.integer("axis", -1)), mean_of);
  return {generate(c[0].shape,
                   [&](const Shape& at) { return c[0][at] * inverse_root(c, means[at]) * c[1][at]; })};
}

Results group_norm(const Call& c, int64_t groups) {
  const int64_t size = element_count(part_of(c[0].shape, 1, c[0].rank())) / groups;
  const Array grouped{{c[0].shape[0], groups, size}, c[0].values};
  return {scaled_by_channel(
      c, {c[0].shape, standardized(c, grouped, moments_of(grouped, ones_from(grouped, 2))).values})};
}

Results batch_norm(const Call& c) {
  const Shape kept = with(Shape(c[0].rank(), 1), 1, c[0].shape[1]);
  if (c.integer("training_mode", 0) == 0) {
    return {scaled_by_channel(c, standardized(c, c[0], {{kept, c[3].values}, {kept, c[4].values}})), c[3],
            c[4]};
  }
  const Moments moments = moments_of(c[0], kept);
  const double momentum = c.get("momentum", 0.9);
  const auto running = [&](const Array& old, const Array& current) {
    return generate(old.shape, [&](const Shape& at) {
      return old[at] * momentum + current.values[at[0]] * (1 - momentum);
    });
  };
  return {scaled_by_channel(c, standardized(c, c[0], moments)), running(c[3], moments.mean),
          running(c[4], moments.variance)};
}

std::vector<Input> with_statistics(const Shape& shape) {
  const Shape channels = {shape[1]};
  return {any(shape), any(channels), any(channels), any(channels), positive(channels)};
}

}  // namespace

std::vector<Row> normalization_rows() {
  return {
      {"LayerNormalization",
       Absolute,
       layer_norm,
       {{{any({7, 3}), any({3}), any({3})}},
        {{any({2, 3, 2}), any({3, 1})}, R"("axis": 1, "epsilon": 0.25)"},
        {{any({0, 3}), any({3}), any({3})}},
        {{any({131, 127}), any({127}), any({127})}}}},
      {"RMSNormalization",
       Absolute,
       rms_norm,
       {{{any({7, 3}), any({3})}},
        {{any({2, 3, 2}), any({3, 1})}, R"("axis": 1, "epsilon": 0.25)"},
        {{any({0, 3}), any({3})}},
        {{any({131, 127}), any({127})}}}},
      {"GroupNormalization",
       Absolute,
       [](const Call& c) { return group_norm(c, c.integer("num_groups", 0)); },
       {{{any({2, 4, 3}), any({4}), any({4})}, R"("num_groups": 2)"},
        {{any({1, 3, 2, 2}), any({3}), any({3})}, R"("num_groups": 1, "epsilon": 0.25)"},
        {{any({0, 2, 3}), any({2}), any({2})}, R"("num_groups": 2)"},
        {{any({3, 6, 1001}), any({6}), any({6})}, R"("num_groups": 3)"}}},
      {"InstanceNormalization",
       Absolute,
       [](const Call& c) { return group_norm(c, c[0].shape[1]); },
       {{{any({2, 2, 5}), any({2}), any({2})}},
        {{any({1, 3, 2, 2}), any({3}), any({3})}, R"("epsilon": 0.25)"},
        {{any({3, 6, 1001}), any({6}), any({6})}}}},
      {"BatchNormalization",
       Absolute,
       batch_norm,
       {{with_statistics({2, 3, 2})},
        {with_statistics({0, 3})},
        {with_statistics({5, 2}), R"("training_mode": 1)"},
        {with_statistics({2, 3, 2, 2}), R"("training_mode": 1, "momentum": 0.75, "epsilon": 0.25)"},
        {with_statistics({3, 6, 1001}), R"("training_mode": 1)"}}},
  };
}

}  // namespace detcheck
