// Ops that read their input at other places. ONNX's own tests, in tests/probes/python, have more modes.

#include <fmt/format.h>

#include <algorithm>

#include "tests/core/ops/row.h"

namespace detcheck {
namespace {

using enum Accuracy;

double folded_into(double at, double low, double high) {
  while (high > low && (at < low || at > high)) at = at < low ? 2 * low - at : 2 * high - at;
  return at;
}

Results pad(const Call& c) {
  const Array& x = c[0];
  const std::string mode = c.text("mode", "constant");
  const Shape pads = c[1].integers();
  Shape before(x.rank());
  Shape shape = x.shape;
  for (size_t i = 0; i < pads.size() / 2; ++i) {
    const size_t axis = c.given(3) ? x.axis(c[3].integers()[i]) : i;
    before[axis] = pads[i];
    shape[axis] += pads[i] + pads[pads.size() / 2 + i];
  }
  return {generate(shape, [&](Shape at) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const int64_t size = x.shape[axis];
      int64_t& i = at[axis] -= before[axis];
      if (mode == "edge") i = std::clamp<int64_t>(i, 0, size - 1);
      if (mode == "wrap") i = (i + 100 * size) % size;
      if (mode == "reflect")
        i = std::lround(folded_into(static_cast<double>(i), 0, static_cast<double>(size - 1)));
      if (i < 0 || i >= size) return c.given(2) ? c[2].values[0] : 0;
    }
    return x[at];
  })};
}

// Keys's, with a slope of -0.75 at a distance of 1.
double cubic_weight(double d) {
  return d <= 1 ? 1.25 * d * d * d - 2.25 * d * d + 1 : -0.75 * (d * d * d - 5 * d * d + 8 * d - 4);
}

Array resized_along(const Call& c, const Array& x, int64_t axis, int64_t places, double scale) {
  const std::string placing = c.text("coordinate_transformation_mode", "half_pixel");
  const auto last = static_cast<double>(x.shape[axis] - 1);
  return generate(with(x.shape, axis, places), [&](const Shape& at) {
    const auto place = static_cast<double>(at[axis]);
    double source = placing == "asymmetric" ? place / scale : (place + 0.5) / scale - 0.5;
    if (placing == "align_corners") source = place * last / static_cast<double>(places - 1);
    const auto read = [&](double i) { return x[with(at, axis, std::lround(std::clamp(i, 0.0, last)))]; };
    if (c.text("mode", "nearest") == "nearest") {
      return read(c.text("nearest_mode", "") == "floor" ? std::floor(source) : std::ceil(source - 0.5));
    }
    if (c.text("mode", "") == "cubic") {
      double sum = 0;
      for (const double step : {-1, 0, 1, 2}) {
        sum += cubic_weight(std::abs(std::floor(source) + step - source)) * read(std::floor(source) + step);
      }
      return sum;
    }
    source = std::clamp(source, 0.0, last);
    const double low = std::floor(source);
    return (low + 1 - source) * read(low) + (source - low) * read(low + 1);
  });
}

Results resize(const Call& c) {
  Array x = c[0];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto size = static_cast<double>(x.shape[axis]);
    const double stretched = c.given(3) ? c[3].values[axis] : c[2].values[axis] * size;
    if (stretched != size) x = resized_along(c, x, axis, static_cast<int64_t>(stretched), stretched / size);
  }
  return {x};
}

double padded_place(const Call& c, double at, int64_t size) {
  const std::string padding = c.text("padding_mode", "zeros");
  const double low = c.integer("align_corners", 0) != 0 ? 0 : -0.5;
  const auto last = static_cast<double>(size - 1);
  if (padding == "zeros") return at;
  return std::clamp(padding == "reflection" ? folded_into(at, low, last - low) : at, 0.0, last);
}

// The pixels along one axis that a point reads, with their weights.
std::vector<std::pair<int64_t, double>> grid_taps(const Call& c, double given, int64_t size) {
  const std::string mode = c.text("mode", "linear");
  const double low = c.integer("align_corners", 0) != 0 ? 0 : -0.5;
  const double point = low + (given + 1) / 2 * (static_cast<double>(size - 1) - 2 * low);
  const double at = padded_place(c, point, size);
  if (mode == "nearest") return {{std::lrint(at), 1}};
  const int64_t cell = std::lround(std::floor(at));
  if (mode == "linear") return {{cell, 1 - (at - std::floor(at))}, {cell + 1, at - std::floor(at)}};
  std::vector<std::pair<int64_t, double>> taps;
  for (const double step : {-1, 0, 1, 2}) {
    const double pixel = std::floor(point) + step;
    taps.emplace_back(std::lround(padded_place(c, pixel, size)), cubic_weight(std::abs(pixel - point)));
  }
  return taps;
}

Results grid_sample(const Call& c) {
  const Shape& images = c[0].shape;
  const int64_t axes = c[0].rank() - 2;
  return {generate(joined(part_of(images, 0, 2), part_of(c[1].shape, 1, axes + 1)), [&](const Shape& at) {
    std::vector<std::vector<std::pair<int64_t, double>>> taps;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Shape place = joined(joined({at[0]}, part_of(at, 2, axes + 2)), {axes - 1 - axis});
      taps.push_back(grid_taps(c, c[1][place], images[axis + 2]));
    }
    double sum = 0;
    for_each_index(Shape(axes, std::ssize(taps[0])), [&](const Shape& tap) {
      Shape source = at;
      double weight = 1;
      bool is_inside = true;
      for (int64_t axis = 0; axis < axes; ++axis) {
        const auto [pixel, own] = taps[axis][tap[axis]];
        source[axis + 2] = pixel;
        weight *= own;
        is_inside = is_inside && pixel >= 0 && pixel < images[axis + 2];
      }
      sum += is_inside ? c[0][source] * weight : 0;
    });
    return sum;
  })};
}

Input scales(const std::vector<double>& values) {
  return fixed(DType::Float32, {std::ssize(values)}, values);
}

std::vector<Case> grid_cases() {
  // Inside, near and far outside, and never on a pixel or half way between two.
  const std::vector<double> points = {-0.3125, 0.4375, 0.1875, -0.5625, 1.0625, 0.0625,
                                      -1.1875, 0.8125, 2.5625, -3.3125, 0.6875};
  std::vector<Case> cases = {{{any({0, 2, 3, 4}), given({0, 2, 2, 2}, points)}},
                             {{any({2, 3, 9, 7}), given({2, 31, 33, 2}, points)}}};
  for (const std::string padding : {"zeros", "border", "reflection"}) {
    const std::string mode = fmt::format(R"("padding_mode": "{}", "mode": )", padding);
    cases.push_back({{any({1, 2, 3, 4}), given({1, 2, 2, 2}, points)}, mode + R"("cubic")"});
    cases.push_back({{any({2, 1, 2, 3, 4}), given({2, 1, 2, 2, 3}, points)}, mode + R"("linear")"});
    cases.push_back({{any({1, 2, 4}), given({1, 5, 1}, points)}, mode + R"("linear")"});
    for (const std::string rest : {R"("mode": "linear")", R"("align_corners": 1)", R"("mode": "nearest")"}) {
      cases.push_back({{any({2, 2, 3, 4}), given({2, 1, 3, 2}, points)},
                       fmt::format(R"("padding_mode": "{}", {})", padding, rest)});
    }
  }
  return cases;
}

}  // namespace

std::vector<Row> sampling_rows() {
  return {
      {"Pad",
       Exact,
       pad,
       {{{any({2, 3}), list({1, 0, 2, 1})}},
        {{any({3, 4}), list({-1, 2}), any({}), list({-1})}},
        {{any({0, 2}), list({1, 0, 1, 0}), any({})}},
        {{any({3, 4}), list({2, 1, 0, 5})}, R"("mode": "reflect")"},
        {{any({2, 2, 3}), list({1, 0, 2, 1}), skip(), list({0, 2})}, R"("mode": "edge")"},
        {{any({2, 3}), list({0, 4, 1, 1})}, R"("mode": "wrap")"},
        {{any({131, 127}), list({2, 3, 4, 5})}, R"("mode": "reflect")"}}},
      {"Resize",
       Absolute,
       resize,
       {{{any({1, 2, 2, 3}), skip(), scales({1, 1, 2, 1.5})}},
        {{any({2, 5}), skip(), skip(), list({3, 2})},
         R"("nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric")"},
        {{any({2, 3, 4}), skip(), scales({1, 2, 0.75})}, R"("mode": "linear")", true},
        {{any({3, 2, 3}), skip(), skip(), list({5, 2, 2})},
         R"("mode": "linear", "coordinate_transformation_mode": "align_corners")",
         true},
        {{any({2, 3, 4}), skip(), scales({1, 2, 0.5})}, R"("mode": "cubic")", true},
        {{any({0, 3}), skip(), scales({1, 2})}},
        {{any({3, 31, 33}), skip(), scales({1, 2, 2})}, R"("mode": "linear")", true}}},
      {"GridSample", Absolute, grid_sample, grid_cases()},
  };
}

}  // namespace detcheck
