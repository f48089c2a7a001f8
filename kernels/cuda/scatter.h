#pragma once

#include "core/backend/backend.h"
#include "kernels/cuda/scatter_plan.h"

namespace detcheck::cuda {

// The sizes of a scatter's tensors, as Scatter names them.
struct ScatterSizes {
  explicit ScatterSizes(const Scatter& scatter)
      : outer(scatter.base.shape()[0]),
        n(scatter.base.shape()[1]),
        m(scatter.rows.size()),
        inner(scatter.base.shape()[2]) {}

  int64_t outer;
  int64_t n;
  int64_t m;
  int64_t inner;
};

// A copy of the base, or zeros, for one of the functions below to combine the updates into.
Tensor start_scatter(Gpu& gpu, const Scatter& scatter);

// The reference kernel. Only Replace takes the 16-bit types.
void scatter_sorted(Gpu& gpu, const Scatter& scatter, const ScatterPlan& plan, const Tensor& result);

// The native kernel, for Replace and for Add or Mul of floats. With a plan, which has one chain for each row,
// it commits in that order.
void scatter_atomically(Gpu& gpu, const Scatter& scatter, const ScatterPlan* plan, const Tensor& result);

}  // namespace detcheck::cuda
