#include "kernels/common/row_groups.h"

#include <algorithm>
#include <numeric>

#include "core/base/hash.h"

namespace detcheck {
namespace {

// With this many rows for each update, comparing the updates is cheaper than counting into the rows.
constexpr int64_t kSparseRatio = 8;

std::vector<int64_t> commit_order(size_t count, std::optional<uint64_t> seed) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (!seed) return order;
  std::ranges::reverse(order);
  if (*seed == 0) return order;
  // std::shuffle differs between standard libraries.
  for (size_t left = count; left > 1; --left) {
    std::swap(order[left - 1], order[hash_combine(*seed, left) % left]);
  }
  return order;
}

}  // namespace

RowGroups::RowGroups(std::span<const int64_t> rows, int64_t row_count, std::optional<uint64_t> order_seed)
    : sparse_(row_count / kSparseRatio > std::ssize(rows)) {
  const std::vector<int64_t> order = commit_order(rows.size(), order_seed);
  if (sparse_) {
    group_named_rows(rows, order);
  } else {
    group_all_rows(rows, order, row_count);
  }
}

void RowGroups::group_named_rows(std::span<const int64_t> rows, std::span<const int64_t> order) {
  updates_.assign(order.begin(), order.end());
  std::ranges::stable_sort(updates_, {}, [&](int64_t update) { return rows[update]; });
  for (int64_t i = 0; i < std::ssize(updates_); ++i) {
    if (i > 0 && rows[updates_[i]] == named_rows_.back()) continue;
    named_rows_.push_back(rows[updates_[i]]);
    starts_.push_back(i);
  }
  starts_.push_back(std::ssize(updates_));
}

// A counting sort. While it places updates, entry r + 1 moves from the start of row r to its end.
void RowGroups::group_all_rows(std::span<const int64_t> rows, std::span<const int64_t> order,
                               int64_t row_count) {
  starts_.resize(row_count + 2);
  updates_.resize(rows.size());
  for (const int64_t row : rows) ++starts_[row + 2];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (const int64_t update : order) updates_[starts_[rows[update] + 1]++] = update;
  starts_.pop_back();
}

int64_t RowGroups::group_after(int64_t work) const {
  const auto before = [&](const int64_t& start) { return start + (&start - starts_.data()) < work; };
  return std::partition_point(starts_.begin(), starts_.end() - 1, before) - starts_.begin();
}

}  // namespace detcheck
