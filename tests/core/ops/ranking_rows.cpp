#include <algorithm>
#include <numeric>

#include "tests/core/ops/row.h"

namespace detcheck {
namespace {

using enum Accuracy;

bool is_above(double a, double b) { return a > b || (std::isnan(a) && !std::isnan(b)); }

Results top(const Call& c) {
  const Array& x = c[0];
  const int64_t axis = x.axis(c.integer("axis", -1));
  const bool largest = c.integer("largest", 1) != 0;
  const Array positions = generate(with(x.shape, axis, c[1].integers()[0]), [&](const Shape& at) {
    Shape order(x.shape[axis]);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
      return is_above(x[with(at, axis, largest ? i : j)], x[with(at, axis, largest ? j : i)]);
    });
    return static_cast<double>(order[at[axis]]);
  });
  return {generate(positions.shape,
                   [&](const Shape& at) { return x[with(at, axis, static_cast<int64_t>(positions[at]))]; }),
          positions.as(DType::Int64)};
}

Results best_position(const Call& c, double sign) {
  const Array& x = c[0];
  const int64_t axis = x.axis(c.integer("axis", 0));
  Array result = generate(with(x.shape, axis, 1), [&](const Shape& at) {
    int64_t best = 0;
    for (int64_t i = 1; i < x.shape[axis]; ++i) {
      const double held = sign * x[with(at, axis, best)];
      const double next = sign * x[with(at, axis, i)];
      if (c.integer("select_last_index", 0) != 0 ? !is_above(held, next) : is_above(next, held)) best = i;
    }
    return static_cast<double>(best);
  });
  if (c.integer("keepdims", 1) == 0) result.shape.erase(result.shape.begin() + axis);
  return {result.as(DType::Int64)};
}

}  // namespace

std::vector<Row> ranking_rows() {
  const Input ties = given({2, 4}, {3, 1, 3, 1, 2, 2, 2, 2});
  const std::vector<Case> cases = {{{any({9, 3})}},
                                   {{any({2, 5, 2})}, R"("axis": -2, "keepdims": 0)"},
                                   {{any({3, 9})}, R"("axis": 1, "select_last_index": 1)"},
                                   {{ties}, R"("axis": 1)"},
                                   {{ties}, R"("axis": 1, "select_last_index": 1)"},
                                   {{any({3, 0})}},
                                   {{any({131, 127})}}};
  return {
      {"TopK",
       Exact,
       top,
       {{{any({3, 9}), list({4})}},
        {{any({2, 5, 2}), list({5})}, R"("axis": 1, "largest": 0)"},
        {{any({3, 2}), list({0})}},
        {{any({0, 2}), list({1})}},
        {{any({401, 41}), list({2})}}}},
      {"ArgMax", Exact, [](const Call& c) { return best_position(c, 1); }, cases},
      {"ArgMin", Exact, [](const Call& c) { return best_position(c, -1); }, cases},
  };
}

}  // namespace detcheck
