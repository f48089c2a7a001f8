// The fingerprint of core/math/fingerprint.h, with the counts of NaN and Inf. NVRTC compiles this in the
// user's process, for any card, so it includes nothing. `digests.py` lays out its parameters.

using Word = unsigned;
using Wide = unsigned long long;

constexpr int kMostAxes = 16;
constexpr Wide kPlaces = 512;  // Also the threads of a block, so that each keeps to one place.

struct Encoding {
  Wide width;      // In bytes.
  Wide magnitude;  // The bits that tell what kind of value it is.
  Wide least_nan;
  Wide most_nan;
  Wide infinity;
  Wide nan;  // The bits that every NaN counts as; 0 keeps its own.
};

struct View {
  Encoding encoding;
  Wide count;
  Wide rank;
  Wide sizes[kMostAxes];  // The innermost first.
  Wide strides[kMostAxes];
};

__device__ __forceinline__ Wide odd_weight(Wide number) {
  Wide x = (number + 1) * 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return (x ^ (x >> 31)) | 1;
}

__device__ __forceinline__ Wide element_at(const void* origin, const View& view, Wide position) {
  Wide offset = 0;
#pragma unroll
  for (int axis = 0; axis < kMostAxes; ++axis) {
    if (axis + 1 == static_cast<int>(view.rank)) {
      offset += position * view.strides[axis];
      break;
    }
    offset += position % view.sizes[axis] * view.strides[axis];
    position /= view.sizes[axis];
  }
  if (view.encoding.width == 4) return static_cast<const Word*>(origin)[offset];
  if (view.encoding.width == 2) return static_cast<const unsigned short*>(origin)[offset];
  if (view.encoding.width == 1) return static_cast<const unsigned char*>(origin)[offset];
  return static_cast<const Wide*>(origin)[offset];
}

__device__ __forceinline__ void add_up(Wide own, Wide* total) {
  for (int half = 16; half > 0; half /= 2) own += __shfl_xor_sync(0xffffffffU, own, half);
  if (threadIdx.x % 32 == 0 && own != 0) atomicAdd(total, own);
}

// `totals` start at 0. The sums are of integers, so any order gives the same.
extern "C" __global__ void __launch_bounds__(512)
    detcheck_digest(const void* origin, const View view, Wide* totals) {
  const Encoding& encoding = view.encoding;
  const Wide is_double = encoding.width == 8 ? 1 : 0;
  const Wide half = threadIdx.x & is_double;
  Wide sum = 0;
  Wide nans = 0;
  Wide infs = 0;
  for (Wide block = blockIdx.x; block * kPlaces + threadIdx.x < view.count << is_double; block += gridDim.x) {
    Wide bits = element_at(origin, view, (block * kPlaces + threadIdx.x) >> is_double);
    const Wide magnitude = bits & encoding.magnitude;
    const bool is_nan = magnitude >= encoding.least_nan && magnitude <= encoding.most_nan;
    nans += is_nan && half == 0 ? 1 : 0;
    infs += magnitude == encoding.infinity && half == 0 ? 1 : 0;
    if (is_nan && encoding.nan != 0) bits = encoding.nan;
    const auto word = static_cast<Word>(bits >> (32 * half));
    sum += (word ^ (word >> 16) ^ 0x9e3779b9U) * odd_weight(block + kPlaces);
  }
  add_up(sum * odd_weight(threadIdx.x), totals);
  add_up(nans, totals + 1);
  add_up(infs, totals + 2);
}
