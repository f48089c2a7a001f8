#include "core/ops/sampling.h"

#include <algorithm>
#include <numeric>

namespace detcheck {
namespace {

Taps unchanged(int64_t size) {
  Taps taps{.sources = Shape(size)};
  std::iota(taps.sources.begin(), taps.sources.end(), 0);
  return taps;
}

// Every tap of `outer` with every tap of `inner`, whose axis has `size` elements.
Taps joined(const Taps& outer, const Taps& inner, int64_t size) {
  Taps both{.count = outer.count * inner.count};
  check_possible({both.count, outer.places(), inner.places()});
  both.sources.reserve(outer.sources.size() * inner.sources.size());
  const bool is_weighted = !outer.weights.empty() || !inner.weights.empty();
  for (int64_t tap = 0; tap < both.count; ++tap) {
    for (int64_t place = 0; place < outer.places(); ++place) {
      const int64_t i = tap / inner.count * outer.places() + place;
      const int64_t first = tap % inner.count * inner.places();
      for (int64_t j = first, end = first + inner.places(); j < end; ++j) {
        const bool is_outside = outer.sources[i] == kOutside || inner.sources[j] == kOutside;
        both.sources.push_back(is_outside ? kOutside : outer.sources[i] * size + inner.sources[j]);
        if (!is_weighted) continue;
        both.weights.push_back((outer.weights.empty() ? 1 : outer.weights[i]) *
                               (inner.weights.empty() ? 1 : inner.weights[j]));
      }
    }
  }
  return both;
}

// An operand as [outer, sources, inner].
Shape folded(const Shape& shape, const Samples& samples) {
  return {span_of(shape, 0, samples.first), span_of(shape, samples.first, samples.last),
          span_of(shape, samples.last, std::ssize(shape))};
}

// As [rows, places, 1], to go with [outer, taps, places, inner].
Tensor table_on(Backend& backend, DType dtype, const std::vector<double>& values, int64_t rows) {
  return backend.from_host(Tensor::from_doubles(dtype, {rows, std::ssize(values) / rows, 1}, values));
}

Tensor inside_rows(Backend& backend, Shape sources) {
  std::ranges::replace(sources, kOutside, 0);
  return rows_on(backend, sources);
}

Tensor filled_where(Backend& backend, const std::vector<double>& marks, int64_t rows, double value,
                    const Tensor& x) {
  return map(backend, Fn::Where,
             {table_on(backend, DType::Bool, marks, rows), scalar(backend, x.dtype(), value), x});
}

Tensor weighted(Backend& backend, Tensor terms, const Taps& taps) {
  if (!taps.weights.empty()) {
    terms = map(backend, Fn::Mul, {terms, table_on(backend, terms.dtype(), taps.weights, taps.count)});
  }
  if (std::ranges::count(taps.sources, kOutside) == 0) return terms;
  std::vector<double> outside(taps.sources.size());
  std::ranges::transform(taps.sources, outside.begin(), [](int64_t source) { return source == kOutside; });
  return filled_where(backend, outside, taps.count, 0, terms);
}

Tensor divided(Backend& backend, const Tensor& x, const Samples& samples) {
  if (samples.divisors.empty()) return x;
  return map(backend, Fn::Div, {x, table_on(backend, x.dtype(), samples.divisors, 1)});
}

}  // namespace

Samples along_axes(const Shape& operand, const std::map<int64_t, Taps>& axes) {
  Samples samples{.shape = operand, .taps = unchanged(1)};
  if (axes.empty()) return samples;
  samples.first = axes.begin()->first;
  samples.last = axes.rbegin()->first + 1;
  for (const auto& [axis, taps] : axes) samples.shape[axis] = taps.places();
  check_possible(samples.shape);
  for (int64_t axis = samples.first; axis < samples.last; ++axis) {
    samples.taps =
        joined(samples.taps, axes.contains(axis) ? axes.at(axis) : unchanged(operand[axis]), operand[axis]);
  }
  return samples;
}

Tensor picked(const OpCall& call, const Tensor& x, const Samples& samples) {
  const Shape table = folded(x.shape(), samples);
  return call.backend.gather(x.reshaped(table), inside_rows(call.backend, samples.taps.sources))
      .reshaped({table[0], samples.taps.count, samples.taps.places() * table[2]});
}

Tensor sample(const OpCall& call, const Samples& samples) {
  Backend& backend = call.backend;
  const Taps& taps = samples.taps;
  if (element_count(samples.shape) == 0) return backend.allocate(call[0].dtype(), samples.shape);
  if (call[0].size() == 0) throw Misfit("it cannot take elements from an empty tensor");
  const Shape table = folded(call[0].shape(), samples);
  const Shape terms = {table[0], taps.count, taps.places(), table[2]};
  Tensor result = weighted(backend, picked(call, call[0], samples).reshaped(terms), taps);
  if (taps.count > 1) {
    result = backend.reduce(Combine::Add, result.reshaped({terms[0], terms[1], terms[2] * terms[3]}), {});
  }
  result = divided(backend, result.reshaped({terms[0], 1, terms[2], terms[3]}), samples);
  if (samples.blank != 0) {
    std::vector<double> blanks(taps.places(), 1);
    for (size_t i = 0; i < taps.sources.size(); ++i) {
      if (taps.sources[i] != kOutside) blanks[i % blanks.size()] = 0;
    }
    result = filled_where(backend, blanks, 1, samples.blank, result);
  }
  return result.reshaped(samples.shape);
}

Tensor sample_gradient(const OpCall& call, const Samples& samples) {
  Backend& backend = call.backend;
  const Taps& taps = samples.taps;
  const Shape& shape = call.operands.back()->shape();
  if (call[0].size() == 0) return zeros(backend, call[0].dtype(), shape);
  const Shape table = folded(shape, samples);
  const Tensor shares = divided(backend, call[0].reshaped({table[0], 1, taps.places(), table[2]}), samples);
  const Tensor updates =
      expanded(backend, weighted(backend, shares, taps), {table[0], taps.count, taps.places(), table[2]});
  const Scatter scatter{Tensor(call[0].dtype(), table, nullptr),
                        updates.reshaped({table[0], std::ssize(taps.sources), table[2]}),
                        inside_rows(backend, taps.sources)};
  return backend.scatter(scatter, call.kernel).reshaped(shape);
}

}  // namespace detcheck
