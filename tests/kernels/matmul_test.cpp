#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

template <class T>
constexpr DType kDType = sizeof(T) == 4 ? DType::Float32 : DType::Float64;

struct Sizes {
  int64_t left_batch, right_batch, m, k, n;
};

// Tile edges, several blocks of k with few results and with many, wide panels, batches, and nothing.
constexpr Sizes kSizes[] = {{1, 1, 1, 1, 1},   {1, 1, 7, 5, 65},    {1, 1, 203, 40, 97}, {1, 1, 13, 1100, 33},
                            {1, 1, 1, 600, 1}, {1, 1, 3, 513, 300}, {3, 3, 5, 530, 17},  {4, 1, 5, 9, 31},
                            {1, 4, 50, 1, 2},  {1, 1, 4, 0, 3},     {1, 1, 0, 3, 3},     {0, 1, 2, 3, 3}};

Product product_of(DType dtype, const Sizes& s, bool transpose_left, bool transpose_right) {
  return {random_tensor(dtype, {s.left_batch, transpose_left ? s.k : s.m, transpose_left ? s.m : s.k}, 1),
          random_tensor(dtype, {s.right_batch, transpose_right ? s.n : s.k, transpose_right ? s.k : s.n}, 2),
          transpose_left, transpose_right,
          transpose_left == transpose_right ? random_tensor(dtype, {s.n}, 3) : Tensor()};
}

// The order in docs/numerics.md.
template <class T>
Tensor documented_product(const Product& p, const Sizes& s) {
  const int64_t batches = s.left_batch == 1 ? s.right_batch : s.left_batch;
  Tensor result = Tensor::uninitialized(kDType<T>, {batches, s.m, s.n});
  const int64_t left_step = p.transpose_left ? s.m : 1;
  const int64_t right_step = p.transpose_right ? 1 : s.n;
  for (int64_t at = 0; at < result.size(); ++at) {
    const int64_t batch = at / (s.m * s.n);
    const T* left =
        p.left.data<T>() + batch % s.left_batch * s.m * s.k + at / s.n % s.m * (p.transpose_left ? 1 : s.k);
    const T* right =
        p.right.data<T>() + batch % s.right_batch * s.k * s.n + at % s.n * (p.transpose_right ? s.k : 1);
    T total = 0;
    for (int64_t first = 0; first < s.k; first += 512) {
      T chain = 0;
      for (int64_t k = first; k < first + 512 && k < s.k; ++k) {
        chain = std::fma(left[k * left_step], right[k * right_step], chain);
      }
      total = first == 0 ? chain : total + chain;
    }
    result.data<T>()[at] = p.bias.has_storage() ? total + p.bias.data<T>()[at % s.n] : total;
  }
  return result;
}

}  // namespace

TEST_CASE_TEMPLATE("a reference product has the documented order, and a native one is close", T, float,
                   double) {
  for (const Sizes& sizes : kSizes) {
    for (int transposes = 0; transposes < 4; ++transposes) {
      INFO("m ", sizes.m, ", k ", sizes.k, ", n ", sizes.n, ", transposes ", transposes);
      const Product product = product_of(kDType<T>, sizes, transposes / 2 == 1, transposes % 2 == 1);
      const Tensor expected = documented_product<T>(product, sizes);
      check_on_all_backends(expected, [&](Backend& backend) { return backend.matmul(product, kReference); });
      for (const auto& backend : all_backends()) {
        const Tensor native = backend->matmul(product, kNative);
        REQUIRE(native.shape() == expected.shape());
        CHECK(largest_gap(native, expected) <= 100 * sizes.k * std::numeric_limits<T>::epsilon());
      }
    }
  }
}

TEST_CASE("a large product adds its blocks in the documented order too") {
  for (const Sizes& sizes : {Sizes{1, 1, 190, 515, 180}, Sizes{17, 17, 66, 515, 65}}) {
    for (const bool transposed : {false, true}) {
      const Product product = product_of(DType::Float32, sizes, transposed, transposed);
      check_on_all_backends(documented_product<float>(product, sizes),
                            [&](Backend& backend) { return backend.matmul(product, kReference); });
    }
  }
}

TEST_CASE("a product stores the canonical NaN, and an Inf does not leak through padding") {
  const Tensor left = Tensor::from_doubles(DType::Float32, {1, 2, 2}, std::vector{HUGE_VAL, 1.0, 1.0, 1.0});
  const Tensor right = Tensor::from_doubles(DType::Float32, {1, 2, 2}, std::vector{0.0, 1.0, 1.0, 1.0});
  const Tensor expected =
      Tensor::from_doubles(DType::Float32, {1, 2, 2}, std::vector{std::nan(""), HUGE_VAL, 1.0, 2.0});
  check_on_all_backends(expected, [&](Backend& backend) {
    return backend.matmul({left, right}, kReference);
  });
  for (const auto& backend : all_backends()) {
    CHECK(backend->digest(backend->matmul({left, right}, kNative)) == backend->digest(expected));
  }
}

TEST_CASE("padding keeps the sign of a product that underflows to zero") {
  const auto one_element = [](double x) {
    return Tensor::from_doubles(DType::Float32, {1, 1, 1}, std::array{x});
  };
  check_on_all_backends(one_element(-0.0), [&](Backend& backend) {
    return backend.matmul({one_element(-0x1p-100), one_element(0x1p-100)}, kReference);
  });
}

}  // namespace detcheck
