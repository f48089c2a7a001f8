#include <fmt/format.h>

#include "core/math/order.h"
#include "core/ops/families.h"
#include "core/ops/sampling.h"
#include "core/ops/windows.h"

namespace detcheck {
namespace {

Taps taps_of(const Sweep& sweep, int64_t size) {
  check_possible({sweep.taps, sweep.windows});
  Taps taps{.count = sweep.taps};
  for (int64_t tap = 0; tap < sweep.taps; ++tap) {
    for (int64_t window = 0; window < sweep.windows; ++window) {
      const int64_t source = window * sweep.stride + tap * sweep.dilation - sweep.before;
      taps.sources.push_back(source >= 0 && source < size ? source : kOutside);
    }
  }
  return taps;
}

// The sources of one window that are not padding.
Shape inside_of(const Taps& taps, int64_t window) {
  Shape inside;
  for (int64_t tap = 0; tap < taps.count; ++tap) {
    const int64_t source = taps.sources[tap * taps.places() + window];
    if (source != kOutside) inside.push_back(source);
  }
  if (inside.empty()) throw Misfit(fmt::format("window {} holds nothing but padding", window));
  return inside;
}

// Every divisor so far with every count along the next axis.
void divide_further(std::vector<double>& divisors, const Taps& counted) {
  std::vector<double> counts(counted.places());
  for (size_t window = 0; window < counts.size(); ++window) {
    counts[window] = static_cast<double>(inside_of(counted, static_cast<int64_t>(window)).size());
  }
  for (const double divisor : std::exchange(divisors, {})) {
    for (const double count : counts) divisors.push_back(divisor * count);
  }
}

Samples average_samples(const OpCall& call, const Shape& shape) {
  std::map<int64_t, Taps> axes;
  std::vector<double> divisors = {1};
  int64_t axis = 2;
  for (const Sweep& sweep : sweeps_over(call, shape, call.list("kernel_shape"))) {
    const Taps& taps = axes[axis] = taps_of(sweep, shape[axis]);
    // What `ceil_mode` adds beyond the padding never counts.
    Sweep padded = sweep;
    padded.before = 0;
    divide_further(divisors, call.flag("count_include_pad")
                                 ? taps_of(padded, sweep.before + shape[axis] + sweep.after)
                                 : taps);
    ++axis;
  }
  Samples samples = along_axes(shape, axes);
  samples.divisors = std::move(divisors);
  return samples;
}

Samples adaptive_samples(const OpCall& call, const Shape& shape) {
  const Shape& given = call.list("output_shape");
  if (given.empty() || shape.size() != given.size() + 2 || span_of(shape, 2, std::ssize(shape)) == 0) {
    throw Misfit(fmt::format("shape {} cannot be pooled to {}", to_string(shape), to_string(given)));
  }
  std::map<int64_t, Taps> axes;
  std::vector<double> divisors = {1};
  int64_t axis = 2;
  for (const int64_t windows : sizes_in(call, "output_shape", given.size(), 1)) {
    const int64_t size = shape[axis];
    Taps& taps = axes[axis++] = {.count = divide_up(size, windows) + (size % windows != 0 ? 1 : 0)};
    for (int64_t i = 0; i < taps.count * windows; ++i) {
      const int64_t source = i % windows * size / windows + i / windows;
      taps.sources.push_back(source < divide_up((i % windows + 1) * size, windows) ? source : kOutside);
    }
    divide_further(divisors, taps);
  }
  Samples samples = along_axes(shape, axes);
  samples.divisors = std::move(divisors);
  return samples;
}

// In place of its padding, a window repeats its last element, which then cannot win a tie.
Samples maximum_samples(const OpCall& call, const Shape& shape) {
  std::map<int64_t, Taps> axes;
  int64_t axis = 2;
  for (const Sweep& sweep : sweeps_over(call, shape, call.list("kernel_shape"))) {
    Taps& taps = axes[axis] = taps_of(sweep, shape[axis]);
    for (int64_t window = 0; window < sweep.windows; ++window) {
      Shape inside = inside_of(taps, window);
      inside.resize(taps.count, int64_t{inside.back()});
      for (int64_t tap = 0; tap < taps.count; ++tap) taps.sources[tap * sweep.windows + window] = inside[tap];
    }
    ++axis;
  }
  return along_axes(shape, axes);
}

// The position of each window's maximum in the whole operand.
Tensor peak_positions(const OpCall& call) {
  Backend& backend = call.backend;
  const Shape& shape = call[0].shape();
  const Samples samples = maximum_samples(call, shape);
  const int64_t planes = shape[0] * shape[1];
  const int64_t places = samples.taps.places();
  const Tensor taps = backend.top(picked(call, call[0], samples), 1, true);
  const Tensor rows = map(backend, Fn::Mul, {taps, rows_on(backend, {places})});
  const Tensor entries = map(backend, Fn::Add, {rows, counting(backend, places)});

  const Shape plane(shape.begin() + 2, shape.end());
  Shape sources = samples.taps.sources;
  for (size_t i = 0; i < sources.size() && call.flag("storage_order"); ++i) {
    const Shape at = coordinates_of(std::exchange(sources[i], 0), plane);
    for (size_t axis = plane.size(); axis-- > 0;) sources[i] = sources[i] * plane[axis] + at[axis];
  }
  const Tensor table = rows_on(backend, sources).reshaped({1, std::ssize(sources), 1});
  const Tensor in_plane =
      backend.gather(table, entries.reshaped({entries.size()})).reshaped({planes, places});
  return map(backend, Fn::Add,
             {in_plane, counting(backend, planes, element_count(plane)).reshaped({planes, 1})})
      .reshaped(samples.shape);
}

std::vector<Value> expand_max_pool(const OpUse& use) {
  Attributes row_major = use.attributes();
  row_major["storage_order"] = int64_t{0};
  const Value positions = emit("PeakPositions", {use[0]}, row_major);
  const Value peaks = emit("Gather", {flattened(use[0]), positions});
  return {peaks, use.flag("storage_order") ? emit("PeakPositions", {use[0]}, use.attributes()) : positions};
}

constexpr std::string_view kAveragePoolGrad = "AveragePoolGrad";
constexpr std::string_view kAdaptiveAveragePoolGrad = "AdaptiveAveragePoolGrad";

}  // namespace

std::vector<OpDef> pooling_ops() {
  std::vector<OpDef> ops = {
      {.name = "MaxPool",
       .inputs = {{"X"}},
       .types = Types::Floats,
       .attributes = window_attributes(
           true, {integer_attribute("ceil_mode", 0), integer_attribute("storage_order", 0)}),
       .outputs = 2,
       .expand = expand_max_pool,
       .framework_note =
           "PyTorch documents that the gradients of MaxPool3d and AdaptiveMaxPool2d vary on CUDA, "
           "but not those of MaxPool1d or MaxPool2d"},
      {.name = "PeakPositions",
       .inputs = {{"X"}},
       .evaluate = peak_positions,
       .result_type = always<DType::Int64>,
       .widens = true,
       .internal = true},
      {.name = "GlobalAveragePool",
       .inputs = {{"X"}},
       .types = Types::Floats,
       .expand =
           [](const OpUse& use) {
             return std::vector{emit("ReduceMean", {use[0], axes_from(use[0], 2)})};
           }},
      {.name = "GlobalMaxPool",
       .inputs = {{"X"}},
       .types = Types::Floats,
       .expand =
           [](const OpUse& use) {
             return std::vector{emit("ReduceMax", {use[0], axes_from(use[0], 2)})};
           }},
  };
  add_sampling_op<average_samples, kAveragePoolGrad>(
      ops,
      {.name = "AveragePool",
       .inputs = {{"X"}},
       .types = Types::Floats,
       .attributes = window_attributes(
           true, {integer_attribute("ceil_mode", 0), integer_attribute("count_include_pad", 0)}),
       .framework_note = "PyTorch documents that the gradient of AvgPool3d varies on CUDA, but not those of "
                         "AvgPool1d or AvgPool2d; use detcheck.torch.pin()"});
  add_sampling_op<adaptive_samples, kAdaptiveAveragePoolGrad>(
      ops, {.name = "AdaptiveAveragePool",
            .inputs = {{"X"}},
            .types = Types::Floats,
            .attributes = {{.name = "output_shape", .kind = AttributeDef::Kind::List, .required = true}},
            .framework_note = "PyTorch documents that the gradient of adaptive pooling varies on CUDA; use "
                              "detcheck.torch.pin()"});
  return ops;
}

}  // namespace detcheck
