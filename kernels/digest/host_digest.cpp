#include "kernels/digest/host_digest.h"

#include <algorithm>
#include <array>

#include "kernels/common/walk.h"
#include "kernels/digest/word_sums.h"

namespace detcheck {
namespace {

using math::kFingerprintBlock;

// Integers have an `Infinity` of 0.
template <class Bits, Bits Infinity = 0, Bits Nan = 0>
struct Encoding {
  using Element __attribute__((may_alias)) = Bits;
  using Wide = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  using Signed = std::make_signed_t<Wide>;
  static constexpr int64_t kWords = sizeof(Wide) / 4;
  static constexpr auto kInfinity = static_cast<Signed>(Infinity);
  static constexpr Wide kNan = Nan;
  static constexpr Wide kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
};

using Single = Encoding<uint32_t, 0x7f800000, 0x7fc00000>;

// Without `Thorough`, a NaN keeps its bits and `infs` only says whether any element is not finite.
template <class E, bool Thorough>
DETCHECK_INLINE Digest digest_block(const typename E::Element* elements, int64_t count, int64_t place) {
  uint64_t low_sum = 0;
  uint32_t high_sum = 0;
  typename E::Signed nans = 0;
  typename E::Signed infs = 0;
  typename E::Signed largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    typename E::Wide bits = elements[i];
    const auto magnitude = static_cast<typename E::Signed>(bits & E::kMagnitude);
    if constexpr (Thorough) {
      nans += magnitude > E::kInfinity ? 1 : 0;
      infs += magnitude == E::kInfinity ? 1 : 0;
      bits = magnitude > E::kInfinity ? E::kNan : bits;
    } else if constexpr (E::kInfinity != 0) {
      largest = std::max(largest, magnitude);
    }
    for (int64_t part = 0; part < E::kWords; ++part) {
      const uint32_t word = math::scramble(static_cast<uint32_t>(bits >> (32 * part)));
      low_sum += uint64_t{word} * kPlaceWeights.low[place + i * E::kWords + part];
      high_sum += word * kPlaceWeights.high[place + i * E::kWords + part];
    }
  }
  if constexpr (!Thorough && E::kInfinity != 0) infs = largest >= E::kInfinity ? 1 : 0;
  return {low_sum + (uint64_t{high_sum} << 32), nans, infs};
}

template <class E>
DETCHECK_INLINE Digest digest_loop(const void* start, int64_t count, int64_t first) {
  constexpr int64_t kPerBlock = kFingerprintBlock / E::kWords;
  const auto* elements = static_cast<const typename E::Element*>(start);
  Digest total;
  for (int64_t done = 0; done < count;) {
    const int64_t skipped = (first + done) % kPerBlock;
    const int64_t length = std::min(count - done, kPerBlock - skipped);
    Digest block = digest_block<E, false>(elements + done, length, skipped * E::kWords);
    if (!block.finite()) block = digest_block<E, true>(elements + done, length, skipped * E::kWords);
    block.fingerprint *= math::block_weight((first + done) / kPerBlock);
    total += block;
    done += length;
  }
  return total;
}

auto plain_loop_for(DType dtype, Isa isa) {
  switch (dtype) {
    case DType::Float32:
      return compiled_for<digest_loop<Single>>(isa);
    case DType::Float64:
      return compiled_for<digest_loop<Encoding<uint64_t, 0x7ff0000000000000, 0x7ff8000000000000>>>(isa);
    case DType::Float16:
      return compiled_for<digest_loop<Encoding<uint16_t, 0x7c00, 0x7e00>>>(isa);
    case DType::BFloat16:
      return compiled_for<digest_loop<Encoding<uint16_t, 0x7f80, 0x7fc0>>>(isa);
    case DType::Int32:
      return compiled_for<digest_loop<Encoding<uint32_t>>>(isa);
    case DType::Int64:
      return compiled_for<digest_loop<Encoding<uint64_t>>>(isa);
    case DType::Bool:
      break;
  }
  return compiled_for<digest_loop<Encoding<uint8_t>>>(isa);
}

// The commonest tensors go through the loop that is written by hand.
auto loop_for(DType dtype, Isa isa) {
  return [dtype, plain = plain_loop_for(dtype, isa), sum_words = word_summer(isa)](
             const void* elements, int64_t count, int64_t first) {
    constexpr int64_t kPiece = 8 * kFingerprintBlock;
    if (dtype != DType::Float32) return plain(elements, count, first);
    Digest total;
    for (int64_t done = 0; done < count; done += kPiece) {
      const float* piece = static_cast<const float*>(elements) + done;
      const int64_t length = std::min(kPiece, count - done);
      const WordSum sum = sum_words(piece, length, first + done);
      total += sum.largest < Single::kInfinity ? Digest{sum.fingerprint} : plain(piece, length, first + done);
    }
    return total;
  };
}

constexpr int64_t kTileRows = 16;
constexpr int64_t kTileColumns = 256;

// A row at a time would use one element of each cache line, so neighbouring rows are gathered together.
template <class Bits, class Loop>
Digest digest_transposed(const Bits* source, const Walk& walk, int64_t count, int64_t first, Loop loop) {
  const int64_t width = walk.axis(0).size;
  const int64_t height = walk.axis(1).size;
  const int64_t stride = walk.axis(0).source_stride;
  std::array<std::array<Bits, kTileColumns>, kTileRows> tile;
  Digest total;
  for (int64_t row = 0, rows = 0; row * width < count; row += rows) {
    rows = std::min(kTileRows, height - row % height);
    const Bits* corner = source;
    walk.for_each_run(row * width, 1, [&](int64_t from, int64_t, int64_t) { corner += from; });
    for (int64_t column = 0; column < width; column += kTileColumns) {
      const int64_t columns = std::min(kTileColumns, width - column);
      const auto gather = [&](auto tall) {
        for (int64_t j = 0; j < columns; ++j) {
          for (int64_t i = 0; i < tall; ++i) tile[i][j] = corner[(column + j) * stride + i];
        }
      };
      // A constant lets the compiler unroll it.
      if (rows == kTileRows) {
        gather(std::integral_constant<int64_t, kTileRows>());
      } else {
        gather(rows);
      }
      for (int64_t i = 0; i < rows; ++i)
        total += loop(tile[i].data(), columns, first + (row + i) * width + column);
    }
  }
  return total;
}

}  // namespace

Isa best_isa() { return *std::ranges::find_if(kIsasBestFirst, runs_here); }

Digest digest_elements(const void* elements, DType dtype, int64_t count, int64_t first, Isa isa) {
  return loop_for(dtype, isa)(elements, count, first);
}

Digest digest_view(const void* origin, DType dtype, std::span<const int64_t> sizes,
                   std::span<const int64_t> strides, int64_t first) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  if (count == 0) return {};
  const Walk walk(sizes, strides);
  const auto loop = loop_for(dtype, best_isa());
  if (walk.source_is_dense()) return loop(origin, count, first);

  return visit_width(size_of(dtype), [&]<class Bits>(std::type_identity<Bits>) {
    const auto* source = static_cast<const Bits*>(origin);
    if (walk.rank() > 1 && walk.axis(1).source_stride == 1 && walk.axis(0).size >= kTileRows) {
      return digest_transposed(source, walk, count, first, loop);
    }
    std::array<Bits, 2 * kFingerprintBlock> buffer;
    Digest total;
    for (int64_t done = 0; done < count; done += std::ssize(buffer)) {
      const int64_t length = std::min<int64_t>(std::ssize(buffer), count - done);
      walk.read(source, done, length, buffer.data());
      total += loop(buffer.data(), length, first + done);
    }
    return total;
  });
}

}  // namespace detcheck
