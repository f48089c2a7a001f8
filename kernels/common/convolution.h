#pragma once

#include "core/backend/backend.h"
#include "core/math/order.h"

// What the convolution kernels of every device share.
namespace detcheck {

// A convolution seen as one matrix product for each group: [filters, taps] times [taps, places].
struct ConvolutionSizes {
  int64_t groups;
  int64_t channels;  // In a group.
  int64_t filters;   // In a group.
  int64_t taps;      // A filter's weights, over all its channels.
  int64_t area;      // An image's windows.
  int64_t places;    // The windows of all the images.
};

inline ConvolutionSizes sizes_of(const Convolution& convolution) {
  const Shape& weights = convolution.weights.shape();
  const Shape& features = convolution.features.shape();
  const int64_t groups = convolution.images.shape()[1] / weights[1];
  const int64_t area = features[2] * features[3];
  return {groups, weights[1],        weights[0] / groups, weights[1] * weights[2] * weights[3],
          area,   features[0] * area};
}

// The native gradient of the weights, as a GPU library may take it: the places are shared out in a few
// runs, whose sums are added in the order that they arrive. `sum_runs(length)` gives [1, runs, weights].
template <class SumRuns>
Tensor add_runs_as_they_arrive(Backend& backend, const Convolution& convolution, const KernelChoice& kernel,
                               const SumRuns& sum_runs) {
  constexpr int64_t kMostRuns = 4;
  const Tensor sums = sum_runs(divide_up(sizes_of(convolution).places, kMostRuns));
  const int64_t runs = sums.shape()[1];
  const Scatter scatter{Tensor(sums.dtype(), {1, 1, convolution.weights.size()}, nullptr), sums,
                        backend.from_host(Tensor::from_integers({runs}, Shape(runs)))};
  return backend.scatter(scatter, kernel).reshaped(convolution.weights.shape());
}

}  // namespace detcheck
