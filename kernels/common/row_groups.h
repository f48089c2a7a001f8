#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace detcheck {

// The updates of a scatter, sorted by the row that they go to. Each row has a group, unless the updates
// are sparse: then only the rows that they name have one.
class RowGroups {
 public:
  // A row's updates keep the source order, or take the seed's: see KernelChoice.
  RowGroups(std::span<const int64_t> rows, int64_t row_count, std::optional<uint64_t> order_seed);

  bool sparse() const { return sparse_; }
  int64_t count() const { return std::ssize(starts_) - 1; }
  int64_t row_of(int64_t group) const { return sparse_ ? named_rows_[group] : group; }
  std::span<const int64_t> updates_of(int64_t group) const {
    return {updates_.data() + starts_[group], updates_.data() + starts_[group + 1]};
  }
  // Makes the groups name `numbers[i]` in place of update i.
  void renumber(const int64_t* numbers) {
    for (int64_t& update : updates_) update = numbers[update];
  }

  // The groups and the updates, counted together.
  int64_t work() const { return count() + std::ssize(updates_); }
  // The first group that has at least this much work before it.
  int64_t group_after(int64_t work) const;

 private:
  void group_named_rows(std::span<const int64_t> rows, std::span<const int64_t> order);
  void group_all_rows(std::span<const int64_t> rows, std::span<const int64_t> order, int64_t row_count);

  bool sparse_;
  std::vector<int64_t> named_rows_;
  std::vector<int64_t> starts_;
  std::vector<int64_t> updates_;
};

}  // namespace detcheck
