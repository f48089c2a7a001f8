#include <set>

#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

struct Sizes {
  int64_t batch, groups, channels, filters;  // The last two are in a group.
  Shape window, windows, strides, dilations;
};

Convolution convolution_of(DType dtype, const Sizes& s) {
  Shape images = {s.batch, s.groups * s.channels};
  for (size_t i = 0; i < 2; ++i) {
    images.push_back((s.windows[i] - 1) * s.strides[i] + (s.window[i] - 1) * s.dilations[i] + 1);
  }
  return {random_tensor(dtype, images, 1),
          random_tensor(dtype, {s.groups * s.filters, s.channels, s.window[0], s.window[1]}, 2),
          random_tensor(dtype, {s.batch, s.groups * s.filters, s.windows[0], s.windows[1]}, 3), s.strides,
          s.dilations};
}

Convolution wanting(Convolution convolution, Tensor Convolution::*wanted) {
  convolution.*wanted = Tensor(convolution.images.dtype(), (convolution.*wanted).shape(), nullptr);
  return convolution;
}

// One sum of a matrix product.
template <class T>
class Blocks {
 public:
  void add(T left, T right) {
    chain_ = std::fma(left, right, count_ % 512 == 0 ? T{0} : chain_);
    if (++count_ % 512 == 0) total_ = count_ == 512 ? chain_ : total_ + chain_;
  }
  T sum() const { return count_ % 512 == 0 ? total_ : (count_ < 512 ? chain_ : total_ + chain_); }

 private:
  int64_t count_ = 0;
  T chain_ = 0;
  T total_ = 0;
};

// The orders in docs/numerics.md: each tensor of the result from the two others that are given.
template <class T>
Convolution documented(const Convolution& given, const Sizes& s) {
  const Shape& images = given.images.shape();
  const int64_t area = s.windows[0] * s.windows[1];
  const int64_t taps = s.window[0] * s.window[1];
  std::vector<Blocks<T>> features(given.features.size());
  std::vector<Blocks<T>> weights(given.weights.size());
  std::vector<Blocks<T>> by_tap(given.images.size() * taps);
  for (int64_t feature = 0; feature < given.features.size(); ++feature) {
    const int64_t filter = feature / area % (s.groups * s.filters);
    const int64_t first_plane = feature / area / s.filters * s.channels;
    for (int64_t i = 0; i < s.channels * taps; ++i) {
      const int64_t row =
          feature % area / s.windows[1] * s.strides[0] + i % taps / s.window[1] * s.dilations[0];
      const int64_t column = feature % s.windows[1] * s.strides[1] + i % s.window[1] * s.dilations[1];
      const int64_t pixel = ((first_plane + i / taps) * images[2] + row) * images[3] + column;
      const int64_t weight = filter * s.channels * taps + i;
      features[feature].add(given.weights.data<T>()[weight], given.images.data<T>()[pixel]);
      weights[weight].add(given.features.data<T>()[feature], given.images.data<T>()[pixel]);
      by_tap[pixel * taps + i % taps].add(given.weights.data<T>()[weight], given.features.data<T>()[feature]);
    }
  }
  const auto summed = [](const Tensor& like, const std::vector<Blocks<T>>& sums, int64_t each) {
    Tensor result = Tensor::uninitialized(like.dtype(), like.shape());
    std::fill_n(result.data<T>(), result.size(), 0);
    for (int64_t i = 0; i < std::ssize(sums); ++i) result.data<T>()[i / each] += sums[i].sum();
    return result;
  };
  return {summed(given.images, by_tap, taps), summed(given.weights, weights, 1),
          summed(given.features, features, 1)};
}

}  // namespace

TEST_CASE_TEMPLATE("a reference convolution has the documented orders, and a native one is close", T, float,
                   double) {
  // Tile edges, groups, gaps between windows, and several blocks of taps, of places and of filters.
  const std::vector<Sizes> all_sizes = {{1, 1, 1, 1, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
                                        {2, 1, 3, 7, {3, 3}, {9, 35}, {1, 1}, {1, 1}},
                                        {3, 2, 2, 3, {2, 3}, {4, 5}, {3, 2}, {1, 2}},
                                        {2, 5, 1, 1, {3, 1}, {3, 17}, {1, 1}, {2, 1}},
                                        {1, 1, 60, 5, {3, 3}, {2, 3}, {2, 2}, {1, 1}},
                                        {2, 1, 2, 515, {1, 2}, {1, 3}, {1, 1}, {1, 1}},
                                        // Enough filters and channels for vectors to run along them.
                                        {2, 2, 17, 19, {3, 3}, {5, 19}, {1, 1}, {1, 1}},
                                        {7, 1, 16, 32, {2, 3}, {7, 12}, {2, 1}, {1, 2}},
                                        {2, 1, 66, 65, {3, 3}, {2, 3}, {1, 2}, {1, 1}}};
  for (const Sizes& sizes : all_sizes) {
    const Convolution given = convolution_of(sizeof(T) == 4 ? DType::Float32 : DType::Float64, sizes);
    const Convolution expected = documented<T>(given, sizes);
    for (const auto wanted : {&Convolution::features, &Convolution::images, &Convolution::weights}) {
      INFO(to_string((given.*wanted).shape()), " with weights ", to_string(given.weights.shape()));
      const Convolution convolution = wanting(given, wanted);
      check_on_all_backends(expected.*wanted,
                            [&](Backend& backend) { return backend.convolve(convolution, kReference); });
      for (const auto& backend : all_backends()) {
        const Tensor native = backend->convolve(convolution, kNative);
        REQUIRE(native.shape() == (given.*wanted).shape());
        CHECK(largest_gap(native, expected.*wanted) <= 1e5 * std::numeric_limits<T>::epsilon());
      }
    }
  }
}

TEST_CASE("the native gradient of a convolution's weights follows its order seed") {
  const Convolution convolution = wanting(
      convolution_of(DType::Float32, {4, 1, 3, 5, {3, 3}, {6, 6}, {1, 1}, {1, 1}}), &Convolution::weights);
  for (const auto& backend : all_backends()) {
    const auto in_order = [&](uint64_t seed) {
      return backend->digest(backend->convolve(convolution, {KernelFamily::Native, seed})).fingerprint;
    };
    CHECK(in_order(1) == in_order(1));
    CHECK(std::set{in_order(0), in_order(1), in_order(2), in_order(3)}.size() > 1);
  }
}

TEST_CASE("ranking puts NaN above Inf, and the earlier of equal elements first") {
  const Tensor lines = Tensor::from_doubles(DType::Float32, {1, 7, 1},
                                            std::vector{0.0, 2.0, std::nan(""), -0.0, HUGE_VAL, 2.0, -1.0});
  check_on_all_backends(Tensor::from_integers({1, 6, 1}, Shape{2, 4, 1, 5, 0, 3}),
                        [&](Backend& backend) { return backend.top(lines, 6, true); });
  check_on_all_backends(Tensor::from_integers({1, 7, 1}, Shape{6, 0, 3, 1, 5, 4, 2}),
                        [&](Backend& backend) { return backend.top(lines, 7, false); });
}

}  // namespace detcheck
