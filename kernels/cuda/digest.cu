#include "kernels/cuda/digest.h"

#include "core/math/convert.h"
#include "core/math/fingerprint.h"
#include "kernels/cuda/strided.h"

namespace detcheck::cuda {

using Counter = unsigned long long;  // The type that atomicAdd takes.
static_assert(sizeof(Digest) == 3 * sizeof(Counter));

template <class T>
constexpr int kWords = sizeof(T) == 8 ? 2 : 1;
template <class T>
constexpr int kPerBlock = math::kFingerprintBlock / kWords<T>;

template <class T>
__device__ __forceinline__ uint64_t count_and_read(T element, Counter& nans, Counter& infs) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(element);
  } else {
    const auto value = convert<std::conditional_t<kIsHalf<T>, float, T>>(element);
    nans += math::is_nan(value) ? 1 : 0;
    infs += math::Functor<Fn::IsInf>::apply(value) ? 1 : 0;
    if constexpr (kIsHalf<T>) {
      return math::canonical(element).bits;
    } else {
      return math::bits_of(math::canonical(element));
    }
  }
}

// A warp for each block of the fingerprint, so a thread meets the same places in every block and keeps
// their weights in registers. The sums are of integers, and any order gives the same.
template <class T>
__global__ void digest_elements(const View<const T> view, int64_t count, Span<Counter> totals) {
  constexpr int kOwn = kPerBlock<T> / kWarp;
  uint64_t weights[kOwn * kWords<T>];
#pragma unroll
  for (int i = 0; i < kOwn * kWords<T>; ++i) {
    weights[i] = math::place_weight((i / kWords<T> * kWarp + lane_number()) * kWords<T> + i % kWords<T>);
  }
  Counter fingerprint = 0;
  Counter nans = 0;
  Counter infs = 0;
  for (int64_t block = thread_number() / kWarp; block * kPerBlock<T> < count;
       block += thread_count() / kWarp) {
    uint64_t sum = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int64_t position = block * kPerBlock<T> + i * kWarp + lane_number();
      if (position >= count) continue;
      const uint64_t bits = count_and_read(view[position], nans, infs);
      for (int word = 0; word < kWords<T>; ++word) {
        sum += math::scramble(static_cast<uint32_t>(bits >> (32 * word))) * weights[i * kWords<T> + word];
      }
    }
    fingerprint += sum * math::block_weight(block);
  }
  if (thread_number() / kWarp * kPerBlock<T> >= count) return;
  for (int half = kWarp / 2; half > 0; half /= 2)
    fingerprint += __shfl_xor_sync(kWholeWarp, fingerprint, half);
  if (lane_number() == 0) atomicAdd(&totals[0], fingerprint);
  if (nans > 0) atomicAdd(&totals[1], nans);
  if (infs > 0) atomicAdd(&totals[2], infs);
}

void queue_digest(const Stream& stream, const void* origin, DType dtype, std::span<const int64_t> sizes,
                  std::span<const int64_t> strides, Digest* total) {
  constexpr int64_t kBlocksPerWarp = 4;  // To pay for its weights.
  int64_t count = 1;
  int64_t reach = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    count *= sizes[axis];
    reach += (sizes[axis] - 1) * strides[axis];
  }
  if (count == 0) return;
  visit_dtype(dtype, [&]<class Element>(std::type_identity<Element>) {
    using T = Stored<Element>;
    stream.launch(digest_elements<T>, warp_each(divide_up(count, kBlocksPerWarp * kPerBlock<T>)),
                  View<const T>{{static_cast<const T*>(origin), reach}, {sizes, strides}}, count,
                  Span<Counter>{reinterpret_cast<Counter*>(total), 3});
  });
}

}  // namespace detcheck::cuda
