// All three passes are products of matrices that are read through tables of offsets, so the windows are
// never stored. No result's order depends on how the work is cut into tasks.

#include "kernels/convolution.h"

#include <cstring>

#include "kernels/cpu/gathered_product.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

// Enough places and taps to repay the packing of the other operand, and few enough to stay in cache.
constexpr int64_t kTaskPlaces = 256;
constexpr int64_t kTaskTaps = 144;
constexpr int64_t kTaskFilters = 128;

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

template <bool Adds, class T>
DETCHECK_INLINE void place_rows(const T* source, T* data, Offsets rows, Offsets columns) {
  const auto place = [](T& target, T value) { target = Adds ? math::canonical(target + value) : value; };
  const int64_t count = std::ssize(columns);
  for (const int64_t row : rows) {
    for (int64_t j = 0; j < count; j += kBurst) {
      if (j + kBurst <= count && is_burst(&columns[j])) {
        T burst[kBurst];
        std::memcpy(burst, data + row + columns[j], sizeof burst);
        for (int64_t i = 0; i < kBurst; ++i) place(burst[i], source[j + i]);
        std::memcpy(data + row + columns[j], burst, sizeof burst);
      } else {
        for (int64_t i = j; i < std::min(count, j + kBurst); ++i) place(data[row + columns[i]], source[i]);
      }
    }
    source += count;
  }
}

template <class T>
void compute_features(Machine& machine, const Convolution& convolution, const Tensor& result) {
  const Tables t(convolution);
  const Cut places{t.places, kTaskPlaces};
  const Cut filters{t.filters, places.parts() < machine.pool.threads() ? kTaskFilters : t.filters};
  const auto place = compiled_for<place_rows<false, T>>(machine.isa);
  machine.pool.run(t.groups * places.parts() * filters.parts(), [&](int64_t task) {
    const int64_t group = task / filters.parts() / places.parts();
    const int64_t column = task / filters.parts() % places.parts();
    const int64_t row = task % filters.parts();
    const T* sums = multiply_gathered<T>(machine.isa,
                                         {convolution.weights.data<T>() + group * t.filters * t.taps,
                                          filters.part(t.weight_filters, row), t.weight_taps},
                                         {convolution.images.data<T>() + group * t.channels * t.plane,
                                          t.image_taps, places.part(t.image_places, column)});
    place(sums, result.data<T>() + group * t.filters * t.area, filters.part(t.feature_filters, row),
          places.part(t.feature_places, column));
  });
}

// A task owns whole planes, and adds to them tap after tap.
template <class T>
void compute_images(Machine& machine, const Convolution& convolution, const Tensor& result) {
  const Tables t(convolution);
  const int64_t window = t.taps / t.channels;
  const Cut places{t.places, divide_up(kTaskPlaces, t.area) * t.area};
  const Cut taps{t.taps, divide_up(kTaskTaps, window) * window};
  const auto add = compiled_for<place_rows<true, T>>(machine.isa);
  machine.pool.run(t.groups * places.parts() * taps.parts(), [&](int64_t task) {
    const int64_t group = task / taps.parts() / places.parts();
    const int64_t column = task / taps.parts() % places.parts();
    const Offsets own_taps = taps.part(t.image_taps, task % taps.parts());
    const Offsets own_places = places.part(t.image_places, column);
    T* images = result.data<T>() + group * t.channels * t.plane;
    for (int64_t first = 0; first < std::ssize(own_places); first += t.area) {
      std::fill_n(images + own_places[first] + own_taps[0], std::ssize(own_taps) / window * t.plane, T(0));
    }
    const T* terms = multiply_gathered<T>(machine.isa,
                                          {convolution.weights.data<T>() + group * t.filters * t.taps,
                                           taps.part(t.weight_taps, task % taps.parts()), t.weight_filters},
                                          {convolution.features.data<T>() + group * t.filters * t.area,
                                           t.feature_filters, places.part(t.feature_places, column)});
    add(terms, images, own_taps, own_places);
  });
}

// The product is taken transposed, so that the windows are read along their rows.
template <class T>
void compute_weights(Machine& machine, const Convolution& convolution, int64_t run_length,
                     const Tensor& result) {
  const Tables t(convolution);
  const Cut runs{t.places, run_length};
  const Cut filters{t.filters, kTaskFilters};
  const int64_t others = runs.parts() * t.groups * filters.parts();
  const int64_t tap_parts =
      std::max(divide_up(machine.pool.threads(), others), divide_up(t.taps, 4 * kTaskTaps));
  const Cut taps{t.taps, divide_up(t.taps, tap_parts)};
  const auto place = compiled_for<place_rows<false, T>>(machine.isa);
  machine.pool.run(others * taps.parts(), [&](int64_t task) {
    const int64_t row = task % taps.parts();
    const int64_t column = task / taps.parts() % filters.parts();
    const int64_t matrix = task / taps.parts() / filters.parts();
    const int64_t group = matrix % t.groups;
    const int64_t run = matrix / t.groups;
    const T* sums =
        multiply_gathered<T>(machine.isa,
                             {convolution.images.data<T>() + group * t.channels * t.plane,
                              taps.part(t.image_taps, row), runs.part(t.image_places, run)},
                             {convolution.features.data<T>() + group * t.filters * t.area,
                              runs.part(t.feature_places, run), filters.part(t.feature_filters, column)});
    place(sums, result.data<T>() + matrix * t.filters * t.taps, taps.part(t.weight_taps, row),
          filters.part(t.weight_filters, column));
  });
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
  Tensor result = Tensor::uninitialized(wanted.dtype(), wanted.shape());
  visit_float("convolution", result.dtype(), [&]<class T>(std::type_identity<T>) {
    (&wanted == &convolution.images ? compute_images<T> : compute_features<T>)(machine, convolution, result);
  });
  return result;
}

}  // namespace detcheck::cpu
