// Reductions, softmax and scatter, against the orders in docs/numerics.md.

#include <algorithm>
#include <set>

#include "core/math/exp_log.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

using Floats = std::vector<float>;

float joined_pairwise(Floats parts) {
  while (parts.size() > 1) {
    Floats joined;
    for (size_t i = 0; i < parts.size(); i += 2) {
      joined.push_back(i + 1 < parts.size() ? parts[i] + parts[i + 1] : parts[i]);
    }
    parts = joined;
  }
  return parts.empty() ? 0 : parts[0];
}

float documented_sum(const float* terms, int64_t count, int64_t stride) {
  Floats chunks;
  for (int64_t first = 0; first < count; first += 4096) {
    float lanes[128];
    std::fill_n(lanes, 128, -0.0F);
    for (int64_t i = first; i < count && i < first + 4096; ++i) lanes[i % 128] += terms[i * stride];
    for (int half = 64; half > 0; half /= 2) {
      for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
    }
    chunks.push_back(lanes[0]);
  }
  return joined_pairwise(chunks);
}

Tensor documented_scatter(const Scatter& scatter, size_t chunk_length, bool reversed = false) {
  Tensor result = Tensor::uninitialized(DType::Float32, scatter.base.shape());
  const int64_t n = result.shape()[1];
  const int64_t inner = result.shape()[2];
  const int64_t m = scatter.rows.size();
  std::vector<Shape> updates_of(n);
  for (int64_t i = 0; i < m; ++i) {
    const int64_t update = reversed ? m - 1 - i : i;
    updates_of[scatter.rows.data<int64_t>()[update]].push_back(update);
  }
  for (int64_t at = 0; at < result.size(); ++at) {
    Floats chunks = {scatter.base.has_storage() ? scatter.base.data<float>()[at] : 0};
    const Shape& updates = updates_of[at / inner % n];
    for (size_t i = 0; i < updates.size(); ++i) {
      if (i > 0 && i % chunk_length == 0) chunks.push_back(-0.0F);
      chunks.back() += scatter.updates.data<float>()[(at / inner / n * m + updates[i]) * inner + at % inner];
    }
    result.data<float>()[at] = joined_pairwise(chunks);
  }
  return result;
}

Scatter scatter_of(const Shape& shape, int64_t m, bool has_base, DType dtype = DType::Float32) {
  return {has_base ? random_tensor(dtype, shape, 1) : Tensor(dtype, shape, nullptr),
          random_tensor(dtype, {shape[0], m, shape[2]}, 2), random_rows(m, shape[1], 3)};
}

}  // namespace

TEST_CASE("a reference sum has the documented order along any axis") {
  for (const Shape& shape : std::vector<Shape>{
           {1, 70001, 1}, {900, 13, 1}, {50, 300, 1}, {2, 9000, 3}, {3, 131, 257}, {2, 0, 3}, {0, 4, 1}}) {
    INFO(to_string(shape));
    const Tensor x = random_tensor(DType::Float32, shape, 1);
    const Tensor expected = Tensor::uninitialized(DType::Float32, {shape[0], shape[2]});
    for (int64_t at = 0; at < expected.size(); ++at) {
      const float* first = x.data<float>() + at / shape[2] * shape[1] * shape[2] + at % shape[2];
      expected.data<float>()[at] = documented_sum(first, shape[1], shape[2]);
    }
    check_on_all_backends(expected, [&](Backend& b) { return b.reduce(Combine::Add, x, kReference); });
  }
}

TEST_CASE("a native sum loses no term, and its rounding follows the number of threads") {
  const Tensor whole = random_tensor(DType::Int32, {1, 70001, 2}, 1).converted(DType::Float32);
  check_on_all_backends(cpu_backends()[0]->reduce(Combine::Add, whole, kReference),
                        [&](Backend& b) { return b.reduce(Combine::Add, whole, kNative); });
  const Tensor x = random_tensor(DType::Float32, {1, 9001, 8}, 1);
  std::set<uint64_t> results;
  for (const auto& b : all_backends())
    results.insert(b->digest(b->reduce(Combine::Add, x, kNative)).fingerprint);
  CHECK(results.size() > 1);
}

TEST_CASE("min and max see every chunk") {
  const Tensor x = random_tensor(DType::Float32, {1, 70001, 1}, 1);
  x.data<float>()[4096] = -99;
  x.data<float>()[70000] = 99;
  for (const auto& backend : all_backends()) {
    CHECK(backend->reduce(Combine::Min, x, kReference).at(0) == -99);
    CHECK(backend->reduce(Combine::Max, x, kNative).at(0) == 99);
  }
}

TEST_CASE("softmax sums its exponentials as a reduction does") {
  for (const Shape& shape : std::vector<Shape>{{3000, 7}, {5, 9001}}) {
    const int64_t n = shape[1];
    const Tensor x = random_tensor(DType::Float32, shape, 1);
    const Tensor expected = Tensor::uninitialized(DType::Float32, shape);
    for (int64_t first = 0; first < x.size(); first += n) {
      const float* row = x.data<float>() + first;
      float* result = expected.data<float>() + first;
      const float peak = *std::max_element(row, row + n);
      for (int64_t i = 0; i < n; ++i) result[i] = math::exp(row[i] - peak);
      const float sum = documented_sum(result, n, 1);
      for (int64_t i = 0; i < n; ++i) result[i] /= sum;
    }
    check_on_all_backends(expected, [&](Backend& backend) { return backend.softmax(x, false); });
  }
}

TEST_CASE("a reference scatter has the documented order") {
  for (const Scatter& scatter : {scatter_of({1, 3, 33}, 4000, false), scatter_of({3, 700, 17}, 900, true),
                                 scatter_of({1, 2, 1}, 515, true), scatter_of({1, 90, 128}, 400, false),
                                 scatter_of({2, 5, 3}, 0, true)}) {
    INFO(to_string(scatter.updates.shape()));
    check_on_all_backends(documented_scatter(scatter, 256),
                          [&](Backend& backend) { return backend.scatter(scatter, kReference); });
  }
}

TEST_CASE("a scatter into a few of many rows keeps the same orders") {
  for (const bool has_base : {false, true}) {
    Scatter scatter = scatter_of({2, 9000, 3}, 900, has_base);
    for (int64_t i = 0; i < 900; i += 3) scatter.rows.data<int64_t>()[i] = 8999;
    check_on_all_backends(documented_scatter(scatter, 256),
                          [&](Backend& backend) { return backend.scatter(scatter, kReference); });
    check_on_all_backends(documented_scatter(scatter, SIZE_MAX, true), [&](Backend& backend) {
      return backend.scatter(scatter, {KernelFamily::Native, 0});
    });
  }
  const Scatter idle = scatter_of({2, 90, 3}, 0, true);
  check_on_all_backends(idle.base, [&](Backend& backend) { return backend.scatter(idle, kReference); });
}

TEST_CASE("a seed fixes a native scatter's order on any number of threads") {
  const Scatter scatter = scatter_of({2, 5, 33}, 2000, true);
  const auto with_seed = [&](uint64_t seed) {
    return [&, seed](Backend& backend) { return backend.scatter(scatter, {KernelFamily::Native, seed}); };
  };
  check_on_all_backends(documented_scatter(scatter, SIZE_MAX, true), with_seed(0));
  const Tensor shuffled = with_seed(1)(*cpu_backends()[0]);
  check_on_all_backends(shuffled, with_seed(1));
  CHECK_FALSE(same_bits(shuffled, with_seed(2)(*cpu_backends()[0])));
  check_on_all_backends(documented_scatter(scatter, 256), [&](Backend& backend) {
    return backend.scatter(scatter, {KernelFamily::Reference, 1});
  });
}

TEST_CASE("a native scatter loses no update, racing or shuffled") {
  // Sums of small integers are exact in any order.
  Scatter scatter = scatter_of({2, 3, 5}, 30000, true, DType::Int32);
  const Tensor expected = cpu_backends()[0]->scatter(scatter, kReference).converted(DType::Float32);
  scatter.base = scatter.base.converted(DType::Float32);
  scatter.updates = scatter.updates.converted(DType::Float32);
  for (const KernelChoice& kernel : {kNative, KernelChoice{KernelFamily::Native, 5}}) {
    check_on_all_backends(expected, [&](Backend& backend) { return backend.scatter(scatter, kernel); });
  }
}

TEST_CASE("in 16 bits, a reference scatter rounds once and a native one after each update") {
  const Scatter scatter{Tensor(DType::BFloat16, {1, 1, 1}, nullptr),
                        Tensor::from_doubles(DType::BFloat16, {1, 512, 1}, std::vector(512, 1.0)),
                        random_rows(512, 1, 0)};
  CHECK(cpu_backends()[0]->scatter(scatter, kReference).at(0) == 512);
  CHECK(cpu_backends()[0]->scatter(scatter, kNative).at(0) == 256);
}

TEST_CASE("of repeated replacements the last wins, unless the order is changed") {
  const Scatter scatter{Tensor(DType::Int64, {1, 2, 1}, nullptr),
                        Tensor::from_integers({1, 3, 1}, Shape{4, 5, 6}),
                        Tensor::from_integers({3}, Shape{1, 1, 1}), Combine::Replace};
  CHECK(cpu_backends()[0]->scatter(scatter, kReference).to_integers() == Shape{0, 6});
  CHECK(cpu_backends()[0]->scatter(scatter, {KernelFamily::Native, 0}).to_integers() == Shape{0, 4});
}

}  // namespace detcheck
