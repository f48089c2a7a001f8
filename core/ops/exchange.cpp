// How synchronous workers add up their gradients.

#include <fmt/format.h>

#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// Neighbours first, then neighbouring pairs, and so on.
Tensor sum_in_tree(const OpCall& call) {
  std::vector<Tensor> sums;
  sums.reserve(call.operands.size());
  for (const Tensor* part : call.operands) sums.push_back(*part);
  for (size_t stride = 1; stride < sums.size(); stride *= 2) {
    for (size_t i = 0; i + stride < sums.size(); i += 2 * stride) {
      sums[i] = map(call.backend, Fn::Add, {sums[i], sums[i + stride]});
    }
  }
  return sums[0];
}

Tensor sum_as_they_arrive(const OpCall& call) {
  const int64_t count = std::ssize(call.operands);
  const int64_t size = call[0].size();
  const Tensor parts = call.backend.allocate(call[0].dtype(), {1, count, size});
  for (int64_t i = 0; i < count; ++i) call.backend.copy(call[i], {0, {1}}, parts, {i * size, {1}}, {size});
  const Scatter scatter{Tensor(parts.dtype(), {1, 1, size}, nullptr), parts,
                        rows_on(call.backend, Shape(count))};
  return call.backend.scatter(scatter, call.kernel).reshaped(call[0].shape());
}

Tensor sum_of_workers(const OpCall& call) {
  for (size_t worker = 0; worker < call.operands.size(); ++worker) {
    if (call[worker].shape() == call[0].shape()) continue;
    throw InvalidValue(fmt::format("worker {} sends a gradient of shape {}, and worker 0 one of shape {}",
                                   worker, to_string(call[worker].shape()), to_string(call[0].shape())));
  }
  return call.kernel.family == KernelFamily::Reference ? sum_in_tree(call) : sum_as_they_arrive(call);
}

// Each row of the table that the indices name, once.
Tensor touched_rows(const OpCall& call) {
  Shape rows = integers_of(call, 0);
  resolve_indices(rows, call[0].shape(), -call[1].shape()[0], call[1].shape()[0]);
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows_on(call.backend, rows);
}

Tensor received_rows(const OpCall& call) {
  Shape expected = call[2].shape();
  const int64_t table_rows = std::exchange(expected[0], call[1].size());
  if (call[0].shape() != expected) {
    throw InvalidValue(fmt::format("rows of shape {} came with {} indices, for a table of shape {}",
                                   to_string(call[0].shape()), call[1].size(), to_string(call[2].shape())));
  }
  Shape rows = integers_of(call, 1);
  resolve_indices(rows, call[1].shape(), 0, table_rows);
  return call[0];
}

}  // namespace

std::vector<OpDef> exchange_ops() {
  return {
      {.name = "SumOfWorkers",
       .inputs = {{"gradient", Role::Data, Presence::Repeated}},
       .evaluate = sum_of_workers,
       .widens = true,
       .freedom = Freedom::Order,
       .internal = true},
      {.name = "TouchedRows",
       .inputs = {{"indices", Role::Index}, like("table")},
       .evaluate = touched_rows,
       .result_type = always<DType::Int64>,
       .internal = true},
      {.name = "ReceivedRows",
       .inputs = {{"rows"}, {"indices", Role::Index}, like("table")},
       .evaluate = received_rows,
       .internal = true},
  };
}

}  // namespace detcheck
