#pragma once

#include "tests/core/ops/row.h"

// Plain reductions, for the definitions of ops.
namespace detcheck {

using Terms = std::vector<double>;
using Reducer = std::function<double(const Terms&)>;

// `kept` is the shape of `x` with a 1 for each axis to reduce.
inline Array reduced(const Array& x, const Shape& kept, const Reducer& reducer) {
  Array result = filled(kept, 0);
  std::vector<Terms> groups(result.values.size());
  for_each_index(x.shape, [&](const Shape& at) { groups[result.position(at)].push_back(x[at]); });
  for (size_t i = 0; i < groups.size(); ++i) result.values[i] = reducer(groups[i]);
  return result;
}

inline double fold(const Terms& terms, double start, double (*step)(double, double)) {
  for (const double term : terms) start = step(start, term);
  return start;
}
inline double sum_of(const Terms& terms) {
  return fold(terms, 0, [](double sum, double term) { return sum + term; });
}
inline double mean_of(const Terms& terms) { return sum_of(terms) / static_cast<double>(terms.size()); }
inline double least_of(const Terms& terms) { return fold(terms, HUGE_VAL, lesser); }
inline double greatest_of(const Terms& terms) { return fold(terms, -HUGE_VAL, greater); }

}  // namespace detcheck
