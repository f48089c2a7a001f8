#include <algorithm>

#include "tests/core/ops/row.h"

namespace detcheck {
namespace {

using enum Accuracy;

bool names_axis(const Array& axes, int64_t axis, int64_t rank) {
  return std::ranges::any_of(axes.integers(), [&](int64_t given) { return (given + rank) % rank == axis; });
}

Results reshape(const Call& c) {
  Shape shape = c[1].integers();
  int64_t known = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0 && c.integer("allowzero", 0) == 0) shape[i] = c[0].shape[i];
    if (shape[i] > 0) known *= shape[i];
  }
  std::ranges::replace(shape, -1, std::ssize(c[0].values) / known);
  return {{shape, c[0].values}};
}

Results flatten(const Call& c) {
  const Array& x = c[0];
  const int64_t axis = x.axis(c.integer("axis", 1));
  return {{{element_count(part_of(x.shape, 0, axis)), element_count(part_of(x.shape, axis, x.rank()))},
           x.values}};
}

Results squeeze(const Call& c) {
  Shape shape;
  for (int64_t axis = 0; axis < c[0].rank(); ++axis) {
    const bool dropped = c.given(1) ? names_axis(c[1], axis, c[0].rank()) : c[0].shape[axis] == 1;
    if (!dropped) shape.push_back(c[0].shape[axis]);
  }
  return {{shape, c[0].values}};
}

Results unsqueeze(const Call& c) {
  const int64_t rank = c[0].rank() + std::ssize(c[1].values);
  Shape shape = c[0].shape;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (names_axis(c[1], axis, rank)) shape.insert(shape.begin() + axis, 1);
  }
  return {{shape, c[0].values}};
}

Results transpose(const Call& c) {
  Shape order;
  for (int64_t axis = c[0].rank() - 1; axis >= 0; --axis) order.push_back(axis);
  order = c.get("perm", order);
  Shape shape;
  for (const int64_t axis : order) shape.push_back(c[0].shape[axis]);
  return {generate(shape, [&](const Shape& at) {
    Shape source = at;
    for (size_t i = 0; i < at.size(); ++i) source[order[i]] = at[i];
    return c[0][source];
  })};
}

Results expand(const Call& c) {
  return {
      generate(broadcast(c[0].shape, c[1].integers()).value(), [&](const Shape& at) { return c[0][at]; })};
}

Results concat(const Call& c) {
  const int64_t axis = c[0].axis(c.integer("axis", 0));
  Shape shape = with(c[0].shape, axis, 0);
  for (const auto& part : c.inputs) shape[axis] += part->shape[axis];
  return {generate(shape, [&](Shape at) {
    size_t part = 0;
    while (at[axis] >= c[part].shape[axis]) at[axis] -= c[part++].shape[axis];
    return c[part][at];
  })};
}

Results slice(const Call& c) {
  Shape shape = c[0].shape;
  std::vector<std::optional<Shape>> chosen(shape.size());
  for (size_t i = 0; i < c[1].values.size(); ++i) {
    const int64_t axis = c[0].axis(c.given(3) ? c[3].integers()[i] : static_cast<int64_t>(i));
    const auto size = static_cast<double>(shape[axis]);
    const double step = c.given(4) ? c[4].values[i] : 1;
    const auto bound = [&](double given, double lowest) {
      return std::min(std::max(given < 0 ? given + size : given, lowest), step > 0 ? size : size - 1);
    };
    const double end = bound(c[2].values[i], step > 0 ? 0 : -1);
    Shape& positions = chosen[axis].emplace();
    for (double at = bound(c[1].values[i], 0); step > 0 ? at < end : at > end; at += step) {
      positions.push_back(static_cast<int64_t>(at));
    }
    shape[axis] = std::ssize(positions);
  }
  return {generate(shape, [&](Shape at) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      at[axis] = chosen[axis] ? (*chosen[axis])[at[axis]] : at[axis];
    return c[0][at];
  })};
}

}  // namespace

std::vector<Row> movement_rows() {
  const double most = 0x1p63;  // Saturates, to the "until the end" that exporters write.
  return {
      {"Reshape",
       Exact,
       reshape,
       {{{any({2, 3, 5}), list({0, -1})}},
        {{any({1, 1}), list({})}},
        {{any({3, 0}), list({0, 7})}, R"("allowzero": 1)"},
        {{any({0, 4}), list({-1, 2})}}}},
      {"Flatten",
       Exact,
       flatten,
       {{{any({2, 3, 5})}},
        {{any({2, 3, 5})}, R"("axis": -1)"},
        {{any({2, 3})}, R"("axis": 2)"},
        {{any({2, 0})}, R"("axis": 0)"}}},
      {"Squeeze", Exact, squeeze, {{{any({1, 3, 1, 5})}}, {{any({1, 3, 1}), list({-1})}}, {{any({1, 0})}}}},
      {"Unsqueeze",
       Exact,
       unsqueeze,
       {{{any({3, 5}), list({-1, 1})}}, {{any({}), list({0})}}, {{any({0}), list({1})}}}},
      {"Transpose",
       Exact,
       transpose,
       {{{any({2, 3, 5})}},
        {{any({2, 3, 1, 5})}, R"("perm": [1, 3, 2, 0])"},
        {{any({})}},
        {{any({0, 3})}},
        {{any({131, 127})}}}},
      {"Expand",
       Exact,
       expand,
       {{{any({3, 1}), list({2, 1, 5})}},
        {{any({2, 3}), list({1})}},
        {{any({1, 3}), list({0, 1})}},
        {{any({3}), list({kMany, 1})}}}},
      {"Concat",
       Exact,
       concat,
       {{{any({2, 3}), any({2, 0}), any({2, 5})}, R"("axis": -1)"},
        {{any({1, 3, 2}), any({4, 3, 2})}, R"("axis": 0)"},
        {{any({0, 2})}, R"("axis": 1)"},
        {{any({kMany, 1}), any({kMany, 1})}, R"("axis": 1)"}}},
      {"Slice",
       Exact,
       slice,
       {{{any({5, 7}), list({1, -5}), list({most, -1})}},
        {{any({5, 7}), list({most, 0}), list({-most, 9}), list({-1, 0}), list({-2, 3})}},
        {{any({5, 2}), list({-9}), list({-most}), skip(), list({-most})}},
        {{any({5, 2}), list({3}), list({2})}},
        {{any({1}), list({0}), list({1})}},
        {{any({0, 2}), list({-1}), list({-9}), skip(), list({-1})}},
        {{any({kMany}), list({-1}), list({0}), skip(), list({-1})}}}},
  };
}

}  // namespace detcheck
