#include <cstring>
#include <vector>

#include "kernels/common/row_groups.h"
#include "kernels/common/walk.h"
#include "kernels/cpu/fold.h"
#include "kernels/cpu/kernels.h"

namespace detcheck::cpu {
namespace {

constexpr int64_t kOneChain = std::numeric_limits<int64_t>::max();
constexpr int64_t kLookAhead = 4;

// One [n, inner] slice of the outer axis.
template <class T>
struct Slice {
  const T* base;  // Null for zeros.
  const T* updates;
  T* results;
  int64_t inner;
};

// Combines the rows of `chain` one after another into `start`, or into zeros if that is null. The columns
// from `first` on go in strips of Width, which stay in registers, and the rest in narrower ones.
template <Combine How, class T, int64_t Width = 256 / sizeof(T)>
DETCHECK_INLINE void combine_chain(const T* start, const Slice<T>& slice, std::span<const int64_t> chain,
                                   T* results, int64_t first = 0) {
  for (; first + Width <= slice.inner; first += Width) {
    T totals[Width] = {};
    if (start != nullptr) std::memcpy(totals, start + first, sizeof totals);
    for (const int64_t update : chain) {
      asm volatile("");  // Or GCC jams two updates into one loop, which it then fails to vectorise.
      combine_into<How>(totals, slice.updates + update * slice.inner + first, Width);
    }
    for (int64_t i = 0; i < Width; ++i) results[first + i] = math::canonical(totals[i]);
  }
  if constexpr (Width > 1)
    combine_chain<How, T, std::max<int64_t>(Width / 4, 1)>(start, slice, chain, results, first);
}

// The processor cannot foresee which rows a group will read. A long group or row hides its own waits.
template <class T>
DETCHECK_INLINE void prefetch_updates(const Slice<T>& slice, std::span<const int64_t> updates) {
  const int64_t bytes = std::min<int64_t>(slice.inner * sizeof(T), 1024);
  for (const int64_t update : updates.first(std::min<size_t>(updates.size(), 8))) {
    prefetch(slice.updates + update * slice.inner, bytes);
  }
}

// A row's first chunk of updates starts from the base, and each later one from its own first update;
// the chunks then join pairwise.
template <Combine How, class T>
DETCHECK_INLINE void combine_groups(Slice<T> slice, const RowGroups& groups, int64_t chunk_length,
                                    int64_t begin, int64_t end) {
  const int64_t inner = slice.inner;
  std::vector<T> chunk_totals;
  for (int64_t group = begin; group < end; ++group) {
    if (group + kLookAhead < end) prefetch_updates(slice, groups.updates_of(group + kLookAhead));
    std::span<const int64_t> updates = groups.updates_of(group);
    if (How == Combine::Replace && !updates.empty()) updates = updates.last(1);
    const int64_t count = std::ssize(updates);
    const int64_t chunks = count > chunk_length ? divide_up(count, chunk_length) : 1;
    if (chunks > 1) chunk_totals.resize(chunks * inner);
    const int64_t offset = groups.row_of(group) * inner;
    T* totals = chunks > 1 ? chunk_totals.data() : slice.results + offset;

    const T* start = slice.base != nullptr ? slice.base + offset : nullptr;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const int64_t first = chunk * chunk_length;
      std::span<const int64_t> chain = updates.subspan(first, std::min(chunk_length, count - first));
      if (chunk > 0) {
        start = slice.updates + chain.front() * inner;
        chain = chain.subspan(1);
      }
      combine_chain<How>(start, slice, chain, totals + chunk * inner);
    }
    if (chunks == 1) continue;
    join_pairwise<How>(totals, chunks, inner);
    for (int64_t i = 0; i < inner; ++i) slice.results[offset + i] = math::canonical(totals[i]);
  }
}

template <class T>
void copy_base(Machine& machine, const Scatter& scatter, const Tensor& result) {
  T* results = result.data<T>();
  const T* base = scatter.base.data<T>();
  machine.pool.run_ranges(result.size(), kGrain, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) results[i] = base != nullptr ? math::canonical(base[i]) : T{};
  });
}

// Each result row belongs to one thread, so the order is that of `groups` on any number of them.
template <Combine How, class T>
void scatter_sorted(Machine& machine, const Scatter& scatter, const Tensor& updates, const RowGroups& groups,
                    int64_t chunk_length, const Tensor& result) {
  if (groups.sparse()) copy_base<T>(machine, scatter, result);
  const int64_t n = result.shape()[1];
  const int64_t m = updates.shape()[1];
  const int64_t inner = result.shape()[2];
  const int64_t work = groups.work();
  const auto loop = compiled_for<combine_groups<How, T>>(machine.isa);
  machine.pool.run_ranges(result.shape()[0] * work, grain_of(inner), [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin / work; outer * work < end; ++outer) {
      const T* base = scatter.base.has_storage() ? scatter.base.data<T>() + outer * n * inner : nullptr;
      loop({base, updates.data<T>() + outer * m * inner, result.data<T>() + outer * n * inner, inner}, groups,
           chunk_length, groups.group_after(begin - outer * work), groups.group_after(end - outer * work));
    }
  });
}

template <Combine How, class T>
void combine_atomically(T* target, T update) {
  T seen;
  __atomic_load(target, &seen, __ATOMIC_RELAXED);
  T wanted;
  do {
    wanted = math::canonical(combined<How>(seen, update));
  } while (!__atomic_compare_exchange(target, &seen, &wanted, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

// Threads share out the updates and commit each element as they reach it, as a GPU does.
template <Combine How, class T>
void scatter_racing(Machine& machine, const Scatter& scatter, const Tensor& result) {
  const int64_t n = result.shape()[1];
  const int64_t m = scatter.rows.size();
  const int64_t inner = result.shape()[2];
  T* results = result.data<T>();
  copy_base<T>(machine, scatter, result);
  const int64_t* rows = scatter.rows.data<int64_t>();
  const T* updates = scatter.updates.data<T>();
  const int64_t count = result.shape()[0] * m;
  const int64_t grain = grain_of(4 * inner);
  // The pool would keep the threads far apart, where they would seldom meet at a row.
  std::atomic<int64_t> next = 0;
  machine.pool.run(std::min<int64_t>(machine.pool.threads(), divide_up(count, grain)), [&](int64_t) {
    for (int64_t begin = next.fetch_add(grain); begin < count; begin = next.fetch_add(grain)) {
      for (int64_t update = begin; update < std::min(count, begin + grain); ++update) {
        T* target = results + (update / m * n + rows[update % m]) * inner;
        for (int64_t i = 0; i < inner; ++i) combine_atomically<How>(target + i, updates[update * inner + i]);
      }
    }
  });
}

bool has_short_chains(std::span<const int64_t> rows, int64_t row_count) {
  if (std::ssize(rows) <= order::kScatterChunk) return true;
  std::vector<uint8_t> counts(row_count);
  static_assert(order::kScatterChunk > std::numeric_limits<uint8_t>::max());
  return std::ranges::none_of(rows, [&](int64_t row) { return ++counts[row] == 0; });
}

// Sorting single elements costs far more than combining them. While no row has a second chunk, one pass in
// source order gives the same bits.
template <Combine How, class T>
void scatter_elements_in_order(Machine& machine, const Scatter& scatter, const Tensor& result) {
  copy_base<T>(machine, scatter, result);
  const int64_t n = result.shape()[1];
  const int64_t m = scatter.rows.size();
  const int64_t* rows = scatter.rows.data<int64_t>();
  machine.pool.run_ranges(result.shape()[0], grain_of(m), [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin; outer < end; ++outer) {
      T* results = result.data<T>() + outer * n;
      const T* updates = scatter.updates.data<T>() + outer * m;
      for (int64_t i = 0; i < m; ++i)
        results[rows[i]] = math::canonical(combined<How>(results[rows[i]], updates[i]));
    }
  });
}

template <Combine How, class T>
void scatter_by(Machine& machine, const Scatter& scatter, const KernelChoice& kernel, const Gathering* source,
                const Tensor& result) {
  const bool native = kernel.family == KernelFamily::Native;
  const bool alone = machine.pool.threads() == 1 || scatter.updates.size() <= kGrain / 4;
  if (native && !kernel.order_seed && !alone) return scatter_racing<How, T>(machine, scatter, result);
  // One thread's atomics would land in source order, so a plain chain gives their bits.
  const std::span<const int64_t> rows(scatter.rows.data<int64_t>(), scatter.rows.size());
  const std::optional<uint64_t> seed = native ? kernel.order_seed : std::nullopt;
  if (result.shape()[2] == 1 && !seed && source == nullptr &&
      (native || has_short_chains(rows, result.shape()[1]))) {
    return scatter_elements_in_order<How, T>(machine, scatter, result);
  }
  RowGroups groups(rows, result.shape()[1], seed);
  if (source != nullptr) groups.renumber(source->rows.data<int64_t>());
  scatter_sorted<How, T>(machine, scatter, source != nullptr ? source->table : scatter.updates, groups,
                         native ? kOneChain : order::kScatterChunk, result);
}

}  // namespace

Tensor scatter(Machine& machine, const Scatter& scatter, const KernelChoice& kernel,
               const Gathering* source) {
  const DType dtype = scatter.updates.dtype();
  const Combine how = scatter.combine;

  Tensor result = machine.new_result(dtype, scatter.base.shape());
  if (result.size() == 0) return result;
  if (how == Combine::Replace) {
    visit_width(size_of(dtype), [&]<class Bits>(std::type_identity<Bits>) {
      scatter_by<Combine::Replace, Bits>(machine, scatter, kernel, source, result);
    });
    return result;
  }
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_same_v<T, bool>) {
      refuse("scatter", dtype);
    } else {
      if (how == Combine::Add) scatter_by<Combine::Add, T>(machine, scatter, kernel, source, result);
      if (how == Combine::Mul) scatter_by<Combine::Mul, T>(machine, scatter, kernel, source, result);
      if constexpr (!kIsHalf<T>) {
        if (how == Combine::Min) scatter_by<Combine::Min, T>(machine, scatter, kernel, source, result);
        if (how == Combine::Max) scatter_by<Combine::Max, T>(machine, scatter, kernel, source, result);
      }
    }
  });
  return result;
}

}  // namespace detcheck::cpu
