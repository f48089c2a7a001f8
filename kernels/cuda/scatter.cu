// A thread for each column of each chain, so adjacent threads read adjacent elements. The order is the
// plan's, and a row with very many updates is shared among many chains.

#include "kernels/cuda/scatter.h"

#include "kernels/common/walk.h"
#include "kernels/cuda/fold.h"

namespace detcheck::cuda {

template <class T>
__global__ void copy_base(Span<const T> base, Span<T> results) {
  for (int64_t i = thread_number(); i < results.size; i += thread_count())
    results[i] = math::canonical(base[i]);
}

template <Combine How, class T>
__global__ void combine_chains(ScatterSizes sizes, Span<const Chain> chains, Span<const int64_t> order,
                               Span<const T> updates, int64_t part_count, Span<T> parts, Span<T> results) {
  for (int64_t i = thread_number(); i < sizes.outer * chains.size * sizes.inner; i += thread_count()) {
    const int64_t column = i % sizes.inner;
    const int64_t outer = i / sizes.inner / chains.size;
    const Chain chain = chains[i / sizes.inner % chains.size];
    const auto update = [&](int64_t number) {
      return updates[(outer * sizes.m + order[chain.first + number]) * sizes.inner + column];
    };
    T& result = results[(outer * sizes.n + chain.row) * sizes.inner + column];
    T total = chain.opens_row != 0 ? combined<How>(result, update(0)) : update(0);
#pragma unroll 4
    for (int64_t number = 1; number < chain.count; ++number) total = combined<How>(total, update(number));
    (chain.part < 0 ? result : parts[(outer * part_count + chain.part) * sizes.inner + column]) =
        math::canonical(total);
  }
}

template <Combine How, class T>
__global__ void join_chains(ScatterSizes sizes, Span<const LongRow> rows, int64_t part_count,
                            Span<const T> parts, Span<T> results) {
  for (int64_t i = thread_number(); i < sizes.outer * rows.size * sizes.inner; i += thread_count()) {
    const int64_t column = i % sizes.inner;
    const int64_t outer = i / sizes.inner / rows.size;
    const LongRow row = rows[i / sizes.inner % rows.size];
    PairwiseJoin<How, T> join;
    for (int64_t part = row.first_part; part < row.first_part + row.parts; ++part) {
      join.add(parts[(outer * part_count + part) * sizes.inner + column]);
    }
    results[(outer * sizes.n + row.row) * sizes.inner + column] = math::canonical(join.total());
  }
}

namespace {

template <Combine How, class T>
void combine_planned(Gpu& gpu, const Scatter& scatter, const ScatterPlan& plan, const Tensor& result) {
  const ScatterSizes sizes(scatter);
  const Span<const Chain> chains = span_of<const Chain>(plan.chains);
  const Span<const LongRow> long_rows = span_of<const LongRow>(plan.long_rows);
  const Tensor parts = gpu.allocate(result.dtype(), {sizes.outer, plan.parts, sizes.inner});
  gpu.stream().launch(combine_chains<How, T>, thread_each(sizes.outer * chains.size * sizes.inner), sizes,
                      chains, span_of<const int64_t>(plan.updates), span_of<const T>(scatter.updates),
                      plan.parts, span_of<T>(parts), span_of<T>(result));
  gpu.stream().launch(join_chains<How, T>, thread_each(sizes.outer * long_rows.size * sizes.inner), sizes,
                      long_rows, plan.parts, span_of<const T>(parts), span_of<T>(result));
}

}  // namespace

Tensor start_scatter(Gpu& gpu, const Scatter& scatter) {
  const DType dtype = scatter.updates.dtype();
  if (!scatter.base.has_storage()) return gpu.zeros(dtype, scatter.base.shape());
  Tensor result = gpu.allocate(dtype, scatter.base.shape());
  const auto copy_as = [&]<class T>(std::type_identity<T>) {
    gpu.stream().launch(copy_base<Stored<T>>, thread_each(result.size()),
                        span_of<const Stored<T>>(scatter.base), span_of<Stored<T>>(result));
  };
  if (scatter.combine == Combine::Replace) {
    visit_width(size_of(dtype), copy_as);
  } else {
    visit_dtype(dtype, copy_as);
  }
  return result;
}

void scatter_sorted(Gpu& gpu, const Scatter& scatter, const ScatterPlan& plan, const Tensor& result) {
  const Combine how = scatter.combine;
  if (how == Combine::Replace) {
    return visit_width(size_of(result.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
      combine_planned<Combine::Replace, Bits>(gpu, scatter, plan, result);
    });
  }
  visit_number("scatter", result.dtype(), [&]<class T>(std::type_identity<T>) {
    if (how == Combine::Add) combine_planned<Combine::Add, T>(gpu, scatter, plan, result);
    if (how == Combine::Mul) combine_planned<Combine::Mul, T>(gpu, scatter, plan, result);
    if (how == Combine::Min) combine_planned<Combine::Min, T>(gpu, scatter, plan, result);
    if (how == Combine::Max) combine_planned<Combine::Max, T>(gpu, scatter, plan, result);
  });
}

}  // namespace detcheck::cuda
