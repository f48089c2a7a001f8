#include <cstring>

#include "kernels/cpu/kernels.h"
#include "kernels/walk.h"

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

template <class Bits>
void gather_rows(ThreadPool& pool, const Tensor& tensor, const Tensor& rows, const Tensor& result) {
  const int64_t choices = tensor.shape()[1];
  const int64_t inner = tensor.shape()[2];
  const int64_t chosen = rows.size();
  const int64_t* numbers = rows.data<int64_t>();
  pool.run_ranges(result.size() / inner, grain_of(inner), [=, &tensor, &result](int64_t begin, int64_t end) {
    const Bits* table = tensor.data<Bits>() + begin / chosen * choices * inner;
    Bits* target = result.data<Bits>();
    for (int64_t i = begin, place = begin % chosen; i < end; ++i) {
      if (inner == 1) {
        target[i] = table[numbers[place]];
      } else {
        std::memcpy(target + i * inner, table + numbers[place] * inner, inner * sizeof(Bits));
      }
      if (++place < chosen) continue;
      place = 0;
      table += choices * inner;
    }
  });
}

}  // namespace

void copy(Machine& machine, const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
          const Shape& extent) {
  const int64_t count = element_count(extent);
  if (count == 0) return;
  const Walk walk(extent, from.strides, to.strides);
  visit_width(size_of(source.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
    copy_runs(machine.pool, walk, count, source.data<Bits>() + from.offset, target.data<Bits>() + to.offset);
  });
}

Tensor gather(Machine& machine, const Tensor& tensor, const Tensor& rows) {
  Tensor result = Tensor::uninitialized(tensor.dtype(), {tensor.shape()[0], rows.size(), tensor.shape()[2]});
  if (result.size() == 0) return result;
  visit_width(size_of(tensor.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
    gather_rows<Bits>(machine.pool, tensor, rows, result);
  });
  return result;
}

}  // namespace detcheck::cpu
