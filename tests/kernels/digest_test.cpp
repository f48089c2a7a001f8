#include <set>

#include "core/math/fingerprint.h"
#include "kernels/digest/host_digest.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

Digest digest_of(const Tensor& x) { return digest_elements(x.bytes(), x.dtype(), x.size()); }

uint64_t documented_fingerprint(const Tensor& x) {
  const size_t word_bytes = std::min<size_t>(size_of(x.dtype()), 4);
  uint64_t sum = 0;
  for (size_t index = 0; index < x.byte_size() / word_bytes; ++index) {
    uint32_t word = 0;
    std::memcpy(&word, x.bytes() + index * word_bytes, word_bytes);
    sum += math::fingerprint_term(word, index);
  }
  return sum;
}

}  // namespace

TEST_CASE("a fingerprint is the documented sum, whole or in parts, on every backend") {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16, DType::BFloat16, DType::Int32,
                            DType::Int64, DType::Bool}) {
    INFO(name_of(dtype));
    const Tensor x = random_tensor(dtype, {70001}, 1);
    const Digest expected{documented_fingerprint(x), 0, 0};
    for (const auto& backend : all_backends()) CHECK(backend->digest(x) == expected);
    Digest parts = digest_elements(x.bytes() + 777 * size_of(dtype), dtype, x.size() - 777, 777);
    parts += digest_elements(x.bytes(), dtype, 777);
    CHECK(parts == expected);
  }
}

TEST_CASE("NaN and Inf are counted, and every NaN is the same one") {
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Float16, DType::BFloat16}) {
    std::vector<double> values(3000, 60000);
    values[0] = values[2999] = std::nan("");
    values[1] = values[600] = HUGE_VAL;
    values[1500] = -HUGE_VAL;
    const Tensor x = Tensor::from_doubles(dtype, {3000}, values);
    const Digest expected{documented_fingerprint(x), 2, 3};
    std::memset(x.bytes(), 0xff, size_of(dtype));
    for (const auto& backend : all_backends()) CHECK(backend->digest(x) == expected);
  }
}

TEST_CASE("swaps, flipped bits, pairs of flipped signs and added zeros all change a fingerprint") {
  const Tensor x = random_tensor(DType::Float32, {1100}, 1);
  auto* words = x.data<uint32_t>();
  std::set<uint64_t> seen = {digest_of(x).fingerprint};
  int repeats = 0;
  const auto try_change = [&](const auto& toggle) {
    toggle();
    repeats += seen.insert(digest_of(x).fingerprint).second ? 0 : 1;
    toggle();
  };
  for (int i = 1; i < x.size(); ++i) {
    try_change([&] { std::swap(words[0], words[i]); });
    try_change([&] { words[i] ^= 1U << (i % 23); });
    try_change([&] {
      words[0] ^= 1U << 31;
      words[i] ^= 1U << 31;
    });
  }
  const std::vector<float> zeros(1100);
  for (int count = 0; count < 1100; ++count) {
    repeats += seen.insert(digest_elements(zeros.data(), DType::Float32, count).fingerprint).second ? 0 : 1;
  }
  CHECK(repeats == 0);
}

TEST_CASE("a view's digest is that of its dense copy") {
  struct View {
    Shape sizes;
    Layout layout;
  };
  for (const DType dtype : {DType::Float64, DType::Float32, DType::BFloat16, DType::Bool}) {
    const Tensor x = random_tensor(dtype, {60, 70}, 1);
    for (const View& view : std::vector<View>{{{60, 70}, {0, {70, 1}}},
                                              {{70, 60}, {0, {1, 70}}},
                                              {{3, 21, 300}, {0, {22, 1, 13}}},
                                              {{30, 1, 69}, {4199, {-140, 5, -1}}},
                                              {{40, 70}, {70, {0, 1}}},
                                              {{}, {9, {}}},
                                              {{3, 0}, {0, {70, 1}}}}) {
      const Tensor dense = Tensor::uninitialized(dtype, view.sizes);
      for (int64_t i = 0; i < dense.size(); ++i) {
        int64_t at = view.layout.offset;
        const Shape coordinates = coordinates_of(i, view.sizes);
        for (size_t axis = 0; axis < coordinates.size(); ++axis)
          at += coordinates[axis] * view.layout.strides[axis];
        std::memcpy(dense.bytes() + i * size_of(dtype), x.bytes() + at * size_of(dtype), size_of(dtype));
      }
      const std::byte* origin = x.bytes() + view.layout.offset * size_of(dtype);
      CHECK(digest_view(origin, dtype, view.sizes, view.layout.strides) == digest_of(dense));
    }
  }
}

}  // namespace detcheck
