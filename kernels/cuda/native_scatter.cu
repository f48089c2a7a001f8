// The only kernels whose order is free. They have a file of their own, so that the others' machine code can
// be searched for float atomics.

#include "kernels/common/combine.h"
#include "kernels/common/walk.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/scatter.h"

namespace detcheck::cuda {

template <Combine How, class T>
__device__ __forceinline__ void commit(T* target, T update) {
  if constexpr (How == Combine::Replace) {
    *target = update;
  } else if constexpr (How == Combine::Add && !kIsHalf<T>) {
    atomicAdd(target, update);
  } else {
    using Word = std::conditional_t<sizeof(T) == 2, unsigned short,
                                    std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>>;
    Word seen = 0;
    Word expected = 0;
    do {
      expected = seen;
      const T wanted = math::canonical(combined<How>(bit_cast<T>(expected), update));
      seen = atomicCAS(reinterpret_cast<Word*>(target), expected, bit_cast<Word>(wanted));
    } while (seen != expected);
  }
}

// A thread for each element of the updates, as in a framework.
template <Combine How, class T>
__global__ void commit_as_threads_arrive(ScatterSizes sizes, Span<const int64_t> rows, Span<const T> updates,
                                         Span<T> results) {
  for (int64_t i = thread_number(); i < updates.size; i += thread_count()) {
    const int64_t update = i / sizes.inner;
    const int64_t row = update / sizes.m * sizes.n + rows[update % sizes.m];
    commit<How>(&results[row * sizes.inner + (i - update * sizes.inner)], updates[i]);
  }
}

// A thread for each column of a row. It uses the same atomics, which flush float32 denormals, so that its
// result differs from the racing one by the order alone.
template <Combine How, class T>
__global__ void commit_in_seeded_order(ScatterSizes sizes, Span<const Chain> chains,
                                       Span<const int64_t> order, Span<const T> updates, Span<T> results) {
  for (int64_t i = thread_number(); i < sizes.outer * chains.size * sizes.inner; i += thread_count()) {
    const int64_t column = i % sizes.inner;
    const int64_t outer = i / sizes.inner / chains.size;
    const Chain chain = chains[i / sizes.inner % chains.size];
    for (int64_t number = chain.first; number < chain.first + chain.count; ++number) {
      commit<How>(&results[(outer * sizes.n + chain.row) * sizes.inner + column],
                  updates[(outer * sizes.m + order[number]) * sizes.inner + column]);
    }
  }
}

namespace {

template <Combine How, class T>
void commit_all(Gpu& gpu, const Scatter& scatter, const ScatterPlan* plan, const Tensor& result) {
  const ScatterSizes sizes(scatter);
  const Span<const T> updates = span_of<const T>(scatter.updates);
  if (plan == nullptr) {
    return gpu.stream().launch(commit_as_threads_arrive<How, T>, thread_each(updates.size), sizes,
                               span_of<const int64_t>(scatter.rows), updates, span_of<T>(result));
  }
  const Span<const Chain> chains = span_of<const Chain>(plan->chains);
  gpu.stream().launch(commit_in_seeded_order<How, T>, thread_each(sizes.outer * chains.size * sizes.inner),
                      sizes, chains, span_of<const int64_t>(plan->updates), updates, span_of<T>(result));
}

}  // namespace

void scatter_atomically(Gpu& gpu, const Scatter& scatter, const ScatterPlan* plan, const Tensor& result) {
  if (scatter.combine == Combine::Replace) {
    return visit_width(size_of(result.dtype()), [&]<class Bits>(std::type_identity<Bits>) {
      commit_all<Combine::Replace, Bits>(gpu, scatter, plan, result);
    });
  }
  visit_dtype(result.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_integral_v<T>) {
      refuse("native scatter", result.dtype());
    } else if (scatter.combine == Combine::Add) {
      commit_all<Combine::Add, T>(gpu, scatter, plan, result);
    } else {
      commit_all<Combine::Mul, T>(gpu, scatter, plan, result);
    }
  });
}

}  // namespace detcheck::cuda
