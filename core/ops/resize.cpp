#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/ops/families.h"
#include "core/ops/sampling.h"

namespace detcheck {
namespace {

// How one axis is resized. The scale is `stretched` over `size`; kept apart, they leave ties exact.
struct Stretch {
  int64_t axis = 0;
  double size = 0;
  double stretched = 0;  // Need not be whole.
  int64_t places = 0;
  double start = 0;  // The region of interest, as fractions.
  double end = 1;
};

std::vector<double> numbers_of(const OpCall& call, size_t operand) {
  if (!call.given(operand)) return {};
  const Tensor numbers = call.backend.to_host(call[operand]).converted(DType::Float64);
  return {numbers.data<double>(), numbers.data<double>() + numbers.size()};
}

void fit_sizes(std::vector<Stretch>& stretches, const Shape& sizes, const std::string& policy) {
  check_possible(sizes);
  std::vector<double> scales;
  for (size_t i = 0; i < sizes.size(); ++i) {
    stretches[i].places = sizes[i];
    stretches[i].stretched = static_cast<double>(sizes[i]);
    scales.push_back(stretches[i].stretched / std::max(1.0, stretches[i].size));
  }
  if (policy == "stretch") return;
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (Stretch& stretch : stretches) {
    stretch.stretched = stretch.size * scale;
    stretch.places = std::llround(stretch.stretched);
  }
}

std::vector<Stretch> stretches_of(const OpCall& call, const Shape& shape) {
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (call.has("axes")) axes = call.list("axes");
  marked_axes(axes, std::ssize(shape));
  const std::vector<double> region = numbers_of(call, 1);
  const std::vector<double> scales = numbers_of(call, 2);
  const Shape sizes = integers_of(call, 3);
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
    throw Misfit(fmt::format("it needs either {0} scales or {0} sizes, but has {1} and {2}", axes.size(),
                             scales.size(), sizes.size()));
  }
  const bool crops = call.text("coordinate_transformation_mode") == "tf_crop_and_resize";
  if (crops && region.size() != 2 * axes.size()) {
    throw Misfit(fmt::format("`roi` must have {} elements, but has {}", 2 * axes.size(), region.size()));
  }
  std::vector<Stretch> stretches(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    Stretch& stretch = stretches[i];
    stretch.axis = checked_axis(axes[i], std::ssize(shape));
    stretch.size = static_cast<double>(shape[stretch.axis]);
    if (crops) std::tie(stretch.start, stretch.end) = std::pair(region[i], region[axes.size() + i]);
    if (scales.empty()) continue;
    stretch.stretched = stretch.size * scales[i];
    if (!(scales[i] > 0 && stretch.stretched < 0x1p40)) {
      throw InvalidValue(fmt::format("no tensor can be resized by {:g}", scales[i]));
    }
    stretch.places = static_cast<int64_t>(stretch.stretched);
  }
  if (!sizes.empty()) fit_sizes(stretches, sizes, call.text("keep_aspect_ratio_policy"));
  return stretches;
}

// Where a place of the result lies in the operand.
double source_of(const std::string& mode, const Stretch& s, double place) {
  const double centred = (place + 0.5) * s.size / s.stretched - 0.5;
  if (mode == "half_pixel") return centred;
  if (mode == "pytorch_half_pixel") return s.places > 1 ? centred : 0;
  if (mode == "half_pixel_symmetric")
    return s.size / 2 * (1 - static_cast<double>(s.places) / s.stretched) + centred;
  if (mode == "asymmetric") return place * s.size / s.stretched;
  if (s.places == 1) return mode == "align_corners" ? 0 : (s.start + s.end) * (s.size - 1) / 2;
  return s.start * (s.size - 1) +
         place * (s.end - s.start) * (s.size - 1) / static_cast<double>(s.places - 1);
}

double nearest_to(const std::string& mode, double source) {
  if (mode == "round_prefer_floor") return std::ceil(source - 0.5);
  if (mode == "round_prefer_ceil") return std::floor(source + 0.5);
  return mode == "floor" ? std::floor(source) : std::ceil(source);
}

// Keys's cubic convolution.
double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

Taps taps_of(const OpCall& call, const Stretch& s) {
  const std::string& mode = call.text("coordinate_transformation_mode");
  const bool is_weighted = call.text("mode") != "nearest";
  const bool is_cubic = call.text("mode") == "cubic";
  // Antialiasing widens the weights as the axis shrinks.
  const double widening = call.flag("antialias") && s.places > 0 ? std::max(1.0, s.size / s.stretched) : 1;
  const double radius = is_cubic ? 2 * widening : widening;
  const auto weight_at = [&, a = call.number("cubic_coeff_a")](double distance) {
    return is_cubic ? cubic_weight(distance / widening, a) : std::max(0.0, 1 - distance / widening);
  };
  Taps taps{.count = is_weighted ? 2 * static_cast<int64_t>(std::ceil(radius)) : 1};
  check_possible({taps.count, s.places});
  taps.sources.assign(taps.count * s.places, kOutside);
  taps.weights.resize(is_weighted ? taps.sources.size() : 0);
  const auto clamped = [&](double at) { return std::max(0.0, std::min(at, s.size - 1)); };
  for (int64_t place = 0; place < s.places; ++place) {
    double source = source_of(mode, s, static_cast<double>(place));
    if (mode == "tf_crop_and_resize" && source != clamped(source)) continue;
    if (!is_weighted) {
      taps.sources[place] = static_cast<int64_t>(clamped(nearest_to(call.text("nearest_mode"), source)));
      continue;
    }
    if (radius == 1) source = clamped(source);
    double total = 0;
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      const double at = std::floor(source) - std::ceil(radius) + static_cast<double>(tap + 1);
      const bool is_excluded = call.flag("exclude_outside") && at != clamped(at);
      taps.sources[tap * s.places + place] = static_cast<int64_t>(clamped(at));
      total += taps.weights[tap * s.places + place] = is_excluded ? 0 : weight_at(std::abs(at - source));
    }
    for (int64_t tap = 0; tap < taps.count; ++tap) taps.weights[tap * s.places + place] /= total;
  }
  return taps;
}

Samples resize_samples(const OpCall& call, const Shape& shape) {
  if (call.text("mode") != "nearest" && !is_float(call[0].dtype())) {
    throw Misfit(fmt::format("`{}` takes only floats", call.text("mode")));
  }
  std::map<int64_t, Taps> axes;
  for (const Stretch& s : stretches_of(call, shape)) {
    if (s.stretched != s.size || s.start != 0 || s.end != 1) axes[s.axis] = taps_of(call, s);
  }
  Samples samples = along_axes(shape, axes);
  samples.blank = call.number("extrapolation_value");
  return samples;
}

constexpr std::string_view kResizeGrad = "ResizeGrad";

}  // namespace

std::vector<OpDef> resize_ops() {
  std::vector<OpDef> ops;
  add_sampling_op<resize_samples, kResizeGrad>(
      ops,
      {.name = "Resize",
       .inputs = {{"X"},
                  optional("roi", Role::Scale),
                  optional("scales", Role::Scale),
                  optional("sizes", Role::Size)},
       .attributes = {integer_attribute("antialias", 0), list_attribute("axes"),
                      choice_attribute("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric", "tf_crop_and_resize"}),
                      number_attribute("cubic_coeff_a", -0.75), integer_attribute("exclude_outside", 0),
                      number_attribute("extrapolation_value", 0),
                      choice_attribute("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
                      choice_attribute("mode", {"nearest", "linear", "cubic"}),
                      choice_attribute("nearest_mode",
                                       {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})},
       .framework_note =
           "PyTorch documents that the gradient of interpolate varies on CUDA in its linear modes, "
           "but not in nearest; that of tf.image.resize varies on a GPU in both"});
  return ops;
}

}  // namespace detcheck
