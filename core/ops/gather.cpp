#include <fmt/format.h>

#include "core/ops/families.h"
#include "core/ops/sampling.h"

namespace detcheck {
namespace {

// A gather along one axis, with the tensors folded round that axis.
struct Selection {
  int64_t axis = 0;
  Shape table;
  Shape picked;
  Tensor rows;
};

Selection select(const OpCall& call, const Shape& data) {
  const int64_t rank = std::ssize(data);
  const int64_t axis = checked_axis(call.integer("axis"), rank);
  Shape rows = integers_of(call, 1);
  resolve_indices(rows, call[1].shape(), -data[axis], data[axis]);
  const int64_t outer = span_of(data, 0, axis);
  const int64_t inner = span_of(data, axis + 1, rank);
  return {axis, {outer, data[axis], inner}, {outer, std::ssize(rows), inner}, rows_on(call.backend, rows)};
}

Tensor gather(const OpCall& call) {
  Shape shape = call[0].shape();
  const Selection selection = select(call, shape);
  shape.insert(shape.erase(shape.begin() + selection.axis), call[1].shape().begin(), call[1].shape().end());
  return call.backend.gather(call[0].reshaped(selection.table), selection.rows).reshaped(shape);
}

Tensor gather_gradient(const OpCall& call) {
  const Selection selection = select(call, call[2].shape());
  const Scatter scatter{Tensor(call[0].dtype(), selection.table, nullptr), call[0].reshaped(selection.picked),
                        selection.rows};
  return call.backend.scatter(scatter, call.kernel).reshaped(call[2].shape());
}

// The rows have been checked, and a row is as long as it takes to fill the result's shape.
Tensor pick_rows(const OpCall& call) {
  if (call[2].size() == 0) return call.backend.allocate(call[0].dtype(), call[2].shape());
  const int64_t inner = call[2].size() / call[1].size();
  return call.backend.gather(call[0].reshaped({1, call[0].size() / inner, inner}), call[1])
      .reshaped(call[2].shape());
}

// The gradient of picking elements of which none is picked twice, so that no order is free.
Tensor place_elements(const OpCall& call) {
  const Scatter scatter{Tensor(call[0].dtype(), {1, call[2].size(), 1}, nullptr),
                        call[0].reshaped({1, call[0].size(), 1}), call[1], Combine::Replace};
  return call.backend.scatter(scatter, {KernelFamily::Reference}).reshaped(call[2].shape());
}

std::vector<Value> expand_gather_elements(const OpUse& use) {
  const Value positions = emit("RowsOfElements", use.inputs, use.attributes());
  return {emit("ReshapeLike", {emit("Gather", {flattened(use[0]), positions}), use[1]})};
}

Samples tuple_samples(const OpCall& call, const Shape& data) {
  const Shape& index_shape = call[1].shape();
  const int64_t shared = call.integer("batch_dims");
  if (shared < 0 || shared >= call[1].rank() || shared + index_shape.back() > std::ssize(data) ||
      !std::equal(data.begin(), data.begin() + shared, index_shape.begin())) {
    throw Misfit(fmt::format("indices of shape {} do not fit data of shape {} with {} batch axes",
                             to_string(index_shape), to_string(data), shared));
  }
  const int64_t depth = index_shape.back();
  Samples samples{.shape = {index_shape.begin(), index_shape.end() - 1}, .last = shared + depth};
  const int64_t per_batch = span_of(samples.shape, shared, std::ssize(samples.shape));
  const Shape indices = integers_of(call, 1);
  for (int64_t tuple = 0, count = element_count(samples.shape); tuple < count; ++tuple) {
    int64_t row = tuple / per_batch;
    for (int64_t i = 0; i < depth; ++i) {
      const int64_t size = data[shared + i];
      const int64_t index = indices[tuple * depth + i];
      if (index < -size || index >= size)
        throw_out_of_range(index, tuple * depth + i, index_shape, -size, size);
      row = row * size + (index < 0 ? index + size : index);
    }
    samples.taps.sources.push_back(row);
  }
  samples.shape.insert(samples.shape.end(), data.begin() + samples.last, data.end());
  return samples;
}

constexpr std::string_view kGatherNdGrad = "GatherNDGrad";

}  // namespace

std::vector<OpDef> gather_ops() {
  std::vector<OpDef> ops = {
      {.name = "GatherElements",
       .inputs = {{"data"}, {"indices", Role::Index}},
       .attributes = {integer_attribute("axis", 0)},
       .expand = expand_gather_elements,
       .framework_note =
           "the gradient of torch.gather varies on CUDA; use torch.use_deterministic_algorithms(True)"},
      {.name = "Gather",
       .inputs = {{"data"}, {"indices", Role::Index}},
       .attributes = {integer_attribute("axis", 0)},
       .evaluate = gather,
       .gradient =
           [](const Backward& b, size_t) {
             return emit("GatherGrad", {b.gradient, b[1], b[0]}, b.attributes());
           },
       .framework_note =
           "the gradients of PyTorch's index_select and gather and of tf.gather vary on a GPU; use "
           "torch.use_deterministic_algorithms(True) or tf.config.experimental.enable_op_determinism()"},
      {.name = "GatherGrad",
       .inputs = {{"gradient"}, {"indices", Role::Index}, like("data")},
       .evaluate = gather_gradient,
       .freedom = Freedom::Order,
       .internal = true},
      {.name = "PickRows",
       .inputs = {{"data"}, {"rows", Role::Index}, like("like")},
       .evaluate = pick_rows,
       .internal = true},
      {.name = "PickElements",
       .inputs = {{"data"}, {"positions", Role::Index}, like("like")},
       .evaluate = pick_rows,
       .gradient =
           [](const Backward& b, size_t) {
             return emit("PlaceElements", {b.gradient, b[1], b[0]});
           },
       .internal = true},
      {.name = "PlaceElements",
       .inputs = {{"gradient"}, {"positions", Role::Index}, like("data")},
       .evaluate = place_elements,
       .internal = true},
  };
  add_sampling_op<tuple_samples, kGatherNdGrad>(
      ops, {.name = "GatherND",
            .inputs = {{"data"}, {"indices", Role::Index}},
            .attributes = {integer_attribute("batch_dims", 0)},
            .framework_note =
                "the gradient of PyTorch's x[indices] varies on a CPU, and that of tf.gather_nd on a "
                "GPU; use torch.use_deterministic_algorithms(True) or "
                "tf.config.experimental.enable_op_determinism()"});
  return ops;
}

}  // namespace detcheck
