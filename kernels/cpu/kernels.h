#pragma once

#include <algorithm>

#include "core/backend/backend.h"
#include "kernels/common/dispatch.h"
#include "kernels/common/isa.h"
#include "kernels/common/offer.h"
#include "kernels/cpu/thread_pool.h"

// The CPU's kernels, one source file for each family. Backend documents what they compute.
namespace detcheck::cpu {

struct Machine {
  Isa isa;
  ThreadPool pool;
  Tensor offered;

  Tensor new_result(DType dtype, Shape shape) {
    Tensor result = take_offer(offered, dtype, shape);
    return result.has_storage() ? result : Tensor::uninitialized(dtype, std::move(shape));
  }
};

// The elements of a cheap loop that are worth handing to another thread.
constexpr int64_t kGrain = 16384;

// How many items of this many elements make up a grain.
constexpr int64_t grain_of(int64_t elements) {
  return std::max<int64_t>(1, kGrain / std::max<int64_t>(1, elements));
}

DETCHECK_INLINE void prefetch(const void* start, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += 64)
    __builtin_prefetch(static_cast<const char*>(start) + offset);
}

// The operands of a gather.
struct Gathering {
  Tensor table;
  Tensor rows;
};

Tensor cast(Machine& machine, const Tensor& tensor, DType dtype);
void copy(Machine& machine, const Tensor& source, const Layout& from, const Tensor& target, const Layout& to,
          const Shape& extent);
Tensor matmul(Machine& machine, const Product& product, const KernelChoice& kernel);
Tensor convolve(Machine& machine, const Convolution& convolution);
// The gradient of the weights over each run of places, as [1, runs, weights].
Tensor sum_runs_of_weights(Machine& machine, const Convolution& convolution, int64_t run_length);
Tensor top(Machine& machine, const Tensor& tensor, int64_t count, bool largest);
Tensor reduce(Machine& machine, Combine combine, const Tensor& tensor, const KernelChoice& kernel);
Tensor softmax(Machine& machine, const Tensor& tensor, bool logarithm);
// With a `source`, a reference scatter reads its updates from where that gather would, and not from their
// tensor.
Tensor scatter(Machine& machine, const Scatter& scatter, const KernelChoice& kernel, const Gathering* source);
Tensor draw(Machine& machine, const Draw& draw, uint64_t key, DType dtype, const Shape& shape);
Tensor draw_integers(Machine& machine, int64_t low, int64_t high, uint64_t key, const Shape& shape);

}  // namespace detcheck::cpu
