#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace detcheck::cpu {

// The updates of a scatter, sorted by the row that they go to.
class RowGroups {
 public:
  // A row's updates keep the source order, or take the seed's: see KernelChoice.
  RowGroups(std::span<const int64_t> rows, int64_t row_count, std::optional<uint64_t> order_seed);

  std::span<const int64_t> updates_of(int64_t row) const {
    return {updates_.data() + starts_[row], updates_.data() + starts_[row + 1]};
  }

  // The first row that has at least this many rows and updates, counted together, before it.
  int64_t row_after_work(int64_t work) const;

 private:
  std::vector<int64_t> starts_;
  std::vector<int64_t> updates_;
};

}  // namespace detcheck::cpu
