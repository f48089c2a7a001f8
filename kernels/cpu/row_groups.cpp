#include "kernels/cpu/row_groups.h"

#include <algorithm>
#include <numeric>

#include "core/hash.h"

namespace detcheck::cpu {
namespace {

std::vector<int64_t> seeded_order(size_t count, uint64_t seed) {
  std::vector<int64_t> order(count);
  std::iota(order.rbegin(), order.rend(), 0);
  if (seed == 0) return order;
  // std::shuffle differs between standard libraries.
  for (size_t left = count; left > 1; --left) {
    std::swap(order[left - 1], order[hash_combine(seed, left) % left]);
  }
  return order;
}

}  // namespace

RowGroups::RowGroups(std::span<const int64_t> rows, int64_t row_count, std::optional<uint64_t> order_seed)
    : starts_(row_count + 2), updates_(rows.size()) {
  // A counting sort. While it places updates, entry r + 1 moves from the start of row r to its end.
  for (const int64_t row : rows) ++starts_[row + 2];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  const auto place = [&](int64_t update) { updates_[starts_[rows[update] + 1]++] = update; };
  if (order_seed) {
    for (const int64_t update : seeded_order(rows.size(), *order_seed)) place(update);
  } else {
    for (int64_t update = 0; update < std::ssize(rows); ++update) place(update);
  }
  starts_.pop_back();
}

int64_t RowGroups::row_after_work(int64_t work) const {
  const auto before = [&](const int64_t& start) { return start + (&start - starts_.data()) < work; };
  return std::partition_point(starts_.begin(), starts_.end() - 1, before) - starts_.begin();
}

}  // namespace detcheck::cpu
