#include "kernels/cuda/scatter_plan.h"

#include <cstring>

#include "kernels/common/row_groups.h"

namespace detcheck::cuda {
namespace {

constexpr int64_t kMostKeptUpdates = int64_t{1} << 22;
constexpr size_t kMostKeptPlans = 32;

std::span<const int64_t> integers_in(const Tensor& rows) {
  return {rows.data<int64_t>(), static_cast<size_t>(rows.size())};
}

template <class Record>
Tensor uploaded(Gpu& gpu, const std::vector<Record>& records) {
  const size_t bytes = records.size() * sizeof(Record);
  const Tensor host = Tensor::uninitialized(DType::Int64, {static_cast<int64_t>(bytes / sizeof(int64_t))});
  if (bytes > 0) std::memcpy(host.bytes(), records.data(), bytes);
  return gpu.upload(host);
}

ScatterPlan make_plan(Gpu& gpu, const Tensor& rows, const ScatterPlans::Order& order) {
  const RowGroups groups(integers_in(rows), order.row_count, order.seed);
  std::vector<int64_t> updates;
  std::vector<Chain> chains;
  std::vector<LongRow> long_rows;
  int64_t parts = 0;
  for (int64_t group = 0; group < groups.count(); ++group) {
    const std::span<const int64_t> own = groups.updates_of(group);
    const int64_t count = std::ssize(own);
    const bool is_long = count > order.chain_length;
    if (is_long) long_rows.push_back({groups.row_of(group), parts, divide_up(count, order.chain_length)});
    for (int64_t done = 0; done < count; done += chains.back().count) {
      chains.push_back({groups.row_of(group), std::ssize(updates) + done,
                        std::min(order.chain_length, count - done), is_long ? parts++ : -1,
                        done == 0 ? 1 : 0});
    }
    updates.insert(updates.end(), own.begin(), own.end());
  }
  return {uploaded(gpu, updates), uploaded(gpu, chains), uploaded(gpu, long_rows), parts};
}

}  // namespace

const ScatterPlan& ScatterPlans::plan_for(Gpu& gpu, const Tensor& rows, const Order& order) {
  const Tensor host = gpu.download(rows);
  const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.order == order && std::ranges::equal(integers_in(entry.rows), integers_in(host));
  });
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
    return known->plan;
  }
  int64_t kept = host.size();
  const auto too_old = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return (kept += entry.rows.size()) > kMostKeptUpdates; });
  entries_.erase(too_old, entries_.end());
  if (entries_.size() == kMostKeptPlans) entries_.pop_back();
  return entries_.emplace_front(Entry{host, order, make_plan(gpu, host, order)}).plan;
}

}  // namespace detcheck::cuda
