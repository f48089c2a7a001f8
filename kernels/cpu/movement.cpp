#include "kernels/common/walk.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/tiles.h"

namespace detcheck::cpu {
namespace {

template <class Bits>
void copy_runs(ThreadPool& pool, const Walk& walk, int64_t count, const Bits* source, Bits* target) {
  const Walk::Axis& inner = walk.axis(0);
  pool.run_ranges(count, kGrain, [&](int64_t begin, int64_t end) {
    walk.for_each_run(begin, end - begin, [&](int64_t from, int64_t to, int64_t length) {
      Walk::copy_run(source + from, inner.source_stride, target + to, inner.target_stride, length);
    });
  });
}

// The source runs along axis 1 and the target along axis 0. A float is only moved, so any 32 bits will do.
void copy_transposed(Machine& machine, const Walk& walk, int64_t count, const float* source, float* target) {
  const Walk::Axis& inner = walk.axis(0);
  const Walk::Axis& outer = walk.axis(1);
  const int64_t band = std::min(outer.size, divide_up(grain_of(inner.size), 16) * 16);
  const int64_t bands = divide_up(outer.size, band);
  const int64_t area = inner.size * outer.size;
  const auto transpose = tile_kernels<float>(machine.isa).transpose;
  machine.pool.run_ranges(count / area * bands, grain_of(band * inner.size), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % bands * band;
      walk.for_each_run(task / bands * area + first * inner.size, 1, [&](int64_t from, int64_t to, int64_t) {
        transpose(source + from, inner.source_stride, inner.size, std::min(band, outer.size - first),
                  target + to, outer.target_stride);
      });
    }
  });
}

}  // namespace

void copy(Machine& machine, const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
          const Shape& extent) {
  const int64_t count = element_count(extent);
  if (count == 0) return;
  const Walk walk(extent, from.strides, to.strides);
  if (size_of(source.dtype()) == sizeof(float) && walk.rank() > 1 && walk.axis(0).target_stride == 1 &&
      walk.axis(1).source_stride == 1 && walk.axis(0).source_stride > 1) {
    return copy_transposed(machine, walk, count, source.data<float>() + from.offset,
                           target.data<float>() + to.offset);
  }
  visit_width(size_of(source.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
    copy_runs(machine.pool, walk, count, source.data<Bits>() + from.offset, target.data<Bits>() + to.offset);
  });
}

}  // namespace detcheck::cpu
