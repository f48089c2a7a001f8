// All three passes are products of matrices that are read through tables of offsets, so the windows are
// never stored. Vectors run along the filters or channels where a group has enough of them, and otherwise
// along the places. Neither that nor how the work is cut into tasks changes any result's order.

#include "kernels/common/convolution.h"

#include <algorithm>

#include "kernels/cpu/gathered_product.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

// Enough places and taps to repay a task, and few enough to stay in cache.
constexpr int64_t kTaskPlaces = 240;
constexpr int64_t kTaskTaps = 144;
constexpr int64_t kFewestLanes = 16;

struct Axis {
  int64_t size;
  int64_t stride;
};

Shape offsets_of(std::initializer_list<Axis> axes) {
  Shape offsets = {0};
  for (const Axis& axis : axes) {
    Shape longer;
    longer.reserve(offsets.size() * axis.size);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < axis.size; ++i) longer.push_back(offset + i * axis.stride);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

// Where the taps, filters and places of the first group lie in each tensor.
struct Tables : ConvolutionSizes {
  explicit Tables(const Convolution& convolution) : ConvolutionSizes(sizes_of(convolution)) {
    const Shape& kernel = convolution.weights.shape();
    const Shape& out = convolution.features.shape();
    const Shape steps = strides_of(convolution.images.shape());
    plane = steps[1];
    image_taps = offsets_of({{channels, plane},
                             {kernel[2], convolution.dilations[0] * steps[2]},
                             {kernel[3], convolution.dilations[1]}});
    image_places = offsets_of(
        {{out[0], steps[0]}, {out[2], convolution.strides[0] * steps[2]}, {out[3], convolution.strides[1]}});
    weight_filters = offsets_of({{filters, taps}});
    weight_taps = offsets_of({{taps, 1}});
    feature_filters = offsets_of({{filters, area}});
    feature_places = offsets_of({{out[0], out[1] * area}, {area, 1}});
  }

  int64_t plane = 0;
  Shape image_taps;
  Shape image_places;
  Shape weight_filters;
  Shape weight_taps;
  Shape feature_filters;
  Shape feature_places;
};

// Cuts a table into parts of `step` offsets.
struct Cut {
  int64_t total;
  int64_t step;

  int64_t parts() const { return divide_up(total, step); }
  Offsets part(const Shape& table, int64_t number) const {
    return Offsets(table).subspan(number * step, std::min(step, total - number * step));
  }
};

template <class T>
PackedOperand<T> packed_by_all(Machine& machine, const Gathered<T>& matrix) {
  PackedOperand<T> packed(machine.isa, matrix);
  machine.pool.run(packed.blocks(), [&](int64_t block) { packed.pack(block); });
  return packed;
}

// Within a task. The result lasts until the thread's next product.
template <class T>
const T* product(Isa isa, const Gathered<T>& left, const Gathered<T>& right) {
  const PackedOperand<T> packed(isa, right);
  for (int64_t block = 0; block < packed.blocks(); ++block) packed.pack(block);
  return packed.multiply(left);
}

// The tensors from one group on. The wanted one is `result`.
template <class T>
struct Group {
  Group(const Convolution& convolution, const Tables& t, const Tensor& result, int64_t number) {
    const auto data = [&](const Tensor& tensor) {
      return (tensor.has_storage() ? tensor : result).data<T>();
    };
    images = data(convolution.images) + number * t.channels * t.plane;
    weights = data(convolution.weights) + number * t.filters * t.taps;
    features = data(convolution.features) + number * t.filters * t.area;
  }

  T* images;
  T* weights;
  T* features;
};

template <class T>
void features_along_places(Machine& machine, const Convolution& convolution, const Tensor& result) {
  const Tables t(convolution);
  const Cut places{t.places, 256};
  machine.pool.run(t.groups * places.parts(), [&](int64_t task) {
    const Group<T> group(convolution, t, result, task / places.parts());
    const int64_t part = task % places.parts();
    const T* sums = product<T>(machine.isa, {group.weights, t.weight_filters, t.weight_taps},
                               {group.images, t.image_taps, places.part(t.image_places, part)});
    place(machine.isa, sums, group.features, t.feature_filters, places.part(t.feature_places, part));
  });
}

template <class T>
void features_along_filters(Machine& machine, const Convolution& convolution, const Tensor& result) {
  const Tables t(convolution);
  constexpr int64_t kUnit = 48;  // Whole tiles, and whole vectors once they are transposed.
  const Cut places{t.places,
                   std::min(kTaskPlaces, divide_up(t.places, kUnit * machine.pool.threads()) * kUnit)};
  for (int64_t number = 0; number < t.groups; ++number) {
    const Group<T> group(convolution, t, result, number);
    const auto weights = packed_by_all<T>(machine, {group.weights, t.weight_taps, t.weight_filters});
    machine.pool.run(places.parts(), [&](int64_t part) {
      const T* sums = weights.multiply({group.images, places.part(t.image_places, part), t.image_taps});
      place(machine.isa, sums, group.features, places.part(t.feature_places, part), t.feature_filters);
    });
  }
}

// A task owns whole planes, and adds to them tap after tap.
template <class T>
void images_along_places(Machine& machine, const Convolution& convolution, const Tensor& result) {
  const Tables t(convolution);
  const int64_t window = t.taps / t.channels;
  const Cut places{t.places, divide_up(kTaskPlaces, t.area) * t.area};
  const Cut taps{t.taps, divide_up(kTaskTaps, window) * window};
  machine.pool.run(t.groups * places.parts() * taps.parts(), [&](int64_t task) {
    const Group<T> group(convolution, t, result, task / taps.parts() / places.parts());
    const int64_t column = task / taps.parts() % places.parts();
    const Offsets own_taps = taps.part(t.image_taps, task % taps.parts());
    const Offsets own_places = places.part(t.image_places, column);
    for (int64_t first = 0; first < std::ssize(own_places); first += t.area) {
      std::fill_n(group.images + own_places[first] + own_taps[0], std::ssize(own_taps) / window * t.plane,
                  T(0));
    }
    const T* terms = product<T>(
        machine.isa, {group.weights, taps.part(t.weight_taps, task % taps.parts()), t.weight_filters},
        {group.features, t.feature_filters, places.part(t.feature_places, column)});
    add_in_place(machine.isa, terms, group.images, own_taps, own_places);
  });
}

// A task owns an image, which it adds up with its channels last. It takes the places from last to first,
// since an element's earlier taps come from the later places.
template <class T>
void images_along_channels(Machine& machine, const Convolution& convolution, const Tensor& result) {
  const Tables t(convolution);
  const int64_t window = t.taps / t.channels;
  const Shape weight_taps = offsets_of({{window, 1}, {t.channels, window}});
  Shape sum_taps = offsets_of({{window, 0}, {t.channels, 1}});
  for (int64_t tap = 0; tap < t.taps; ++tap) sum_taps[tap] += t.image_taps[tap / t.channels] * t.channels;
  Shape sum_places(t.image_places.rend() - t.area, t.image_places.rend());
  for (int64_t& place : sum_places) place *= t.channels;
  const Shape feature_places(t.feature_places.rend() - t.area, t.feature_places.rend());
  const Cut places{t.area, 4 * kTileRows};

  for (int64_t number = 0; number < t.groups; ++number) {
    const Group<T> group(convolution, t, result, number);
    const auto weights = packed_by_all<T>(machine, {group.weights, t.weight_filters, weight_taps});
    machine.pool.run(t.places / t.area, [&](int64_t image) {
      const Tensor sums = Tensor::uninitialized(result.dtype(), {t.plane, t.channels});
      std::fill_n(sums.data<T>(), sums.size(), T(0));
      const T* features = group.features + t.feature_places[image * t.area];
      for (int64_t part = 0; part < places.parts(); ++part) {
        const T* terms = weights.multiply({features, places.part(feature_places, part), t.feature_filters});
        add_in_place(machine.isa, terms, sums.data<T>(), places.part(sum_places, part), sum_taps);
      }
      tile_kernels<T>(machine.isa)
          .transpose(sums.data<T>(), t.channels, t.plane, t.channels,
                     group.images + t.image_places[image * t.area], t.plane);
    });
  }
}

// The product is taken transposed, so that vectors run along the filters.
template <class T>
void compute_weights(Machine& machine, const Convolution& convolution, int64_t run_length,
                     const Tensor& result) {
  const Tables t(convolution);
  const Cut runs{t.places, run_length};
  const auto gradient_in = [&](const Group<T>& group, int64_t run) {
    return Gathered<T>{group.features, runs.part(t.feature_places, run), t.feature_filters};
  };
  const auto multiply = [&](const Group<T>& group, int64_t run, const PackedOperand<T>& gradient, Cut taps,
                            int64_t part) {
    const T* sums =
        gradient.multiply({group.images, taps.part(t.image_taps, part), runs.part(t.image_places, run)});
    place(machine.isa, sums, group.weights + run * convolution.weights.size(), taps.part(t.weight_taps, part),
          t.weight_filters);
  };
  if (t.groups >= machine.pool.threads() && t.filters < kFewestLanes) {
    machine.pool.run(t.groups * runs.parts(), [&](int64_t task) {
      const Group<T> group(convolution, t, result, task % t.groups);
      const PackedOperand<T> gradient(machine.isa, gradient_in(group, task / t.groups));
      for (int64_t block = 0; block < gradient.blocks(); ++block) gradient.pack(block);
      multiply(group, task / t.groups, gradient, {t.taps, t.taps}, 0);
    });
    return;
  }
  const Cut taps{t.taps,
                 std::min(kTaskTaps, divide_up(t.taps, kTileRows * machine.pool.threads()) * kTileRows)};
  for (int64_t matrix = 0; matrix < t.groups * runs.parts(); ++matrix) {
    const Group<T> group(convolution, t, result, matrix % t.groups);
    const PackedOperand<T> gradient = packed_by_all(machine, gradient_in(group, matrix / t.groups));
    machine.pool.run(taps.parts(),
                     [&](int64_t part) { multiply(group, matrix / t.groups, gradient, taps, part); });
  }
}

}  // namespace

Tensor sum_runs_of_weights(Machine& machine, const Convolution& convolution, int64_t run_length) {
  const int64_t runs = divide_up(sizes_of(convolution).places, run_length);
  Tensor result = Tensor::uninitialized(convolution.weights.dtype(), {1, runs, convolution.weights.size()});
  visit_float("convolution", result.dtype(), [&]<class T>(std::type_identity<T>) {
    compute_weights<T>(machine, convolution, run_length, result);
  });
  return result;
}

Tensor convolve(Machine& machine, const Convolution& convolution) {
  const Tensor& wanted = convolution.wanted();
  if (&wanted == &convolution.weights) {
    return sum_runs_of_weights(machine, convolution, sizes_of(convolution).places).reshaped(wanted.shape());
  }
  Tensor result = machine.new_result(wanted.dtype(), wanted.shape());
  visit_float("convolution", result.dtype(), [&]<class T>(std::type_identity<T>) {
    const ConvolutionSizes sizes = sizes_of(convolution);
    if (&wanted == &convolution.features) {
      (sizes.filters >= kFewestLanes ? features_along_filters<T>
                                     : features_along_places<T>)(machine, convolution, result);
    } else {
      const bool is_wide = sizes.channels >= kFewestLanes && wanted.shape()[0] >= machine.pool.threads();
      (is_wide ? images_along_channels<T> : images_along_places<T>)(machine, convolution, result);
    }
  });
  return result;
}

}  // namespace detcheck::cpu
