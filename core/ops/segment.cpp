#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// As in TensorFlow, a negative id drops its row: it goes to a spare segment after the last one.
bool redirect_dropped(Shape& ids, int64_t count) {
  bool any = false;
  for (int64_t& id : ids) {
    any = any || id < 0;
    if (id < 0) id = count;
  }
  return any;
}

void check_ids_fit(const OpCall& call) {
  const Shape& data = call[0].shape();
  const Shape& ids = call[1].shape();
  if (ids.size() > data.size() || !std::equal(ids.begin(), ids.end(), data.begin())) {
    throw Misfit(fmt::format("ids of shape {} do not match the first axes of data of shape {}",
                             to_string(ids), to_string(data)));
  }
}

Tensor sum_segments(const OpCall& call, Shape ids, int64_t count) {
  const Tensor& data = call[0];
  Shape shape = {count};
  shape.insert(shape.end(), data.shape().begin() + call[1].rank(), data.shape().end());
  check_possible(shape);
  const int64_t inner = span_of(shape, 1, std::ssize(shape));
  const bool drops = redirect_dropped(ids, count);
  const Scatter scatter{Tensor(data.dtype(), {1, count + (drops ? 1 : 0), inner}, nullptr),
                        data.reshaped({1, std::ssize(ids), inner}), rows_on(call.backend, ids)};
  const Tensor sums = call.backend.scatter(scatter, call.kernel);
  return drops ? window(call.backend, sums, {0, strides_of(shape)}, shape) : sums.reshaped(shape);
}

Tensor segment_sum(const OpCall& call) {
  if (call[1].rank() != 1) {
    throw Misfit(fmt::format("ids must be a vector, but have shape {}", to_string(call[1].shape())));
  }
  check_ids_fit(call);
  Shape ids = integers_of(call, 1);
  resolve_indices(ids, call[1].shape(), 0, std::numeric_limits<int64_t>::max());
  if (const auto fall = std::ranges::is_sorted_until(ids); fall != ids.end()) {
    throw InvalidValue(
        fmt::format("the ids are not sorted: {} at [{}] follows {}", *fall, fall - ids.begin(), *(fall - 1)));
  }
  const int64_t count = ids.empty() ? 0 : ids.back() + 1;
  return sum_segments(call, std::move(ids), count);
}

Tensor unsorted_segment_sum(const OpCall& call) {
  check_ids_fit(call);
  only_value_of(call, 2, "count");
  const int64_t count = integers_of(call, 2).front();
  if (count < 0) throw InvalidValue(fmt::format("there cannot be {} segments", count));
  Shape ids = integers_of(call, 1);
  if (const auto past = std::ranges::find_if(ids, [&](int64_t id) { return id >= count; });
      past != ids.end()) {
    throw_out_of_range(*past, past - ids.begin(), call[1].shape(), 0, count);
  }
  return sum_segments(call, std::move(ids), count);
}

Tensor segment_gradient(const OpCall& call) {
  const int64_t count = call[0].shape()[0];
  const int64_t inner = span_of(call[0].shape(), 1, call[0].rank());
  Shape ids = integers_of(call, 1);
  Tensor table = call[0].reshaped({1, count, inner});
  if (redirect_dropped(ids, count)) {
    table = zeros(call.backend, table.dtype(), {1, count + 1, inner});
    call.backend.copy(call[0], {0, {1}}, table, {0, {1}}, {call[0].size()});
  }
  return call.backend.gather(table, rows_on(call.backend, ids)).reshaped(call[2].shape());
}

OpDef segment_op(std::string_view name, std::vector<InputDef> inputs, Tensor (*evaluate)(const OpCall&)) {
  return {.name = name,
          .inputs = std::move(inputs),
          .types = Types::Numbers,
          .evaluate = evaluate,
          .gradient =
              [](const Backward& b, size_t) {
                return emit("SegmentSumGrad", {b.gradient, b[1], b[0]});
              },
          .freedom = Freedom::Order,
          .framework_note =
              "TensorFlow's segment sums and PyTorch's index_add vary on a GPU; use "
              "tf.config.experimental.enable_op_determinism() or torch.use_deterministic_algorithms(True)"};
}

}  // namespace

std::vector<OpDef> segment_ops() {
  return {
      segment_op("SegmentSum", {{"data"}, {"sorted_ids", Role::Index}}, segment_sum),
      // Not a Size, since no value of `count` explains ids that do not fit the data.
      segment_op("UnsortedSegmentSum", {{"data"}, {"ids", Role::Index}, {"count", Role::Index}},
                 unsorted_segment_sum),
      {.name = "SegmentSumGrad",
       .inputs = {{"gradient"}, {"ids", Role::Index}, like("data")},
       .evaluate = segment_gradient,
       .internal = true},
  };
}

}  // namespace detcheck
