#pragma once

#include <list>
#include <optional>

#include "kernels/cuda/gpu.h"

namespace detcheck::cuda {

// A run of sorted updates that go to one row.
struct Chain {
  int64_t row;
  int64_t first;  // In ScatterPlan::updates.
  int64_t count;
  int64_t part;       // Where it leaves its total if its row has more chains; else -1.
  int64_t opens_row;  // Whether it starts from the row's old value, and not from its first update.
};

// A row with several chains, whose totals are adjacent parts.
struct LongRow {
  int64_t row;
  int64_t first_part;
  int64_t parts;
};

// A scatter's updates, sorted by row. Its tensors are on the device.
struct ScatterPlan {
  Tensor updates;    // int64: each one's position in the source.
  Tensor chains;     // Of Chain.
  Tensor long_rows;  // Of LongRow.
  int64_t parts = 0;
};

// Ops check indices on the host, so they are sorted there too. A graph's indices seldom change, and the
// latest plans are kept.
class ScatterPlans {
 public:
  struct Order {
    int64_t row_count;
    int64_t chain_length;
    std::optional<uint64_t> seed;  // See KernelChoice.

    bool operator==(const Order&) const = default;
  };

  // Valid until the next call.
  const ScatterPlan& plan_for(Gpu& gpu, const Tensor& rows, const Order& order);

 private:
  struct Entry {
    Tensor rows;  // In host memory.
    Order order;
    ScatterPlan plan;
  };

  std::list<Entry> entries_;  // The latest first.
};

}  // namespace detcheck::cuda
