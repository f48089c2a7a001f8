// Ops that keep a part of a tensor.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/math/order.h"
#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

Shape part_sizes(const OpCall& call, int64_t total) {
  const int64_t parts = call.integer(kOutputCount);
  Shape sizes = integers_of(call, 1);
  if (!call.given(1)) {
    sizes.assign(parts, divide_up(total, parts));
    sizes.back() = total - (parts - 1) * sizes.front();
  }
  const auto fits = [&](int64_t size) { return size >= 0 && size <= total; };
  if (std::ssize(sizes) != parts || !std::ranges::all_of(sizes, fits) ||
      std::reduce(sizes.begin(), sizes.end()) != total) {
    throw Misfit(
        fmt::format("parts of {} do not split {} elements among {} outputs", to_string(sizes), total, parts));
  }
  return sizes;
}

// Where a part begins.
Tensor split_edge(const OpCall& call) {
  const Shape sizes = part_sizes(call, call[0].shape()[checked_axis(call.integer("axis"), call[0].rank())]);
  return rows_on(call.backend, {std::reduce(sizes.begin(), sizes.begin() + call.integer("part"))});
}

std::vector<Value> expand_split(const OpUse& use) {
  const int64_t count = use.has(kOutputCount) ? use.integer(kOutputCount) : 1;
  if (use.has("num_outputs") && use.integer("num_outputs") != count) {
    throw Misfit(
        fmt::format("`num_outputs` is {}, but `outputs` lists {}", use.integer("num_outputs"), count));
  }
  const Value axes = integers(use[0], {use.integer("axis")});
  std::vector<Value> parts;
  Value start = integers(use[0], {0});
  for (int64_t part = 1; part <= count; ++part) {
    const Value end =
        emit("SplitEdge", use.inputs,
             {{"axis", use.integer("axis")}, {std::string(kOutputCount), count}, {"part", part}});
    parts.push_back(emit("Slice", {use[0], std::exchange(start, end), end, axes}));
  }
  return parts;
}

Tensor triangle_mask(const OpCall& call) {
  Backend& backend = call.backend;
  const Shape& shape = call[0].shape();
  if (shape.size() < 2) throw Misfit(fmt::format("shape {} holds no matrix", to_string(shape)));
  const int64_t rows = shape[shape.size() - 2];
  const Tensor row_numbers = counting(backend, rows).reshaped({rows, 1});
  const Tensor diagonals = map(backend, Fn::Sub, {counting(backend, shape.back()), row_numbers});
  const Tensor limit = scalar(backend, DType::Int64, call.given(1) ? only_value_of(call, 1, "k") : 0);
  return map(backend, call.flag("upper") ? Fn::GreaterOrEqual : Fn::LessOrEqual, {diagonals, limit});
}

}  // namespace

std::vector<OpDef> part_ops() {
  return {
      {.name = "Split",
       .inputs = {{"input"}, optional("split", Role::Size)},
       .attributes = {integer_attribute("axis", 0), {.name = "num_outputs"}},
       .outputs = kAnyOutputs,
       .expand = expand_split},
      {.name = "SplitEdge",
       .inputs = {like("input"), optional("split", Role::Size)},
       .evaluate = split_edge,
       .result_type = always<DType::Int64>,
       .internal = true},
      {.name = "Trilu",
       .inputs = {{"input"}, optional("k", Role::Index)},
       .attributes = {integer_attribute("upper", 1)},
       .expand =
           [](const OpUse& use) {
             return std::vector{only_where(emit("TriangleMask", use.inputs, use.attributes()), use[0])};
           }},
      {.name = "TriangleMask",
       .inputs = {like("input"), optional("k", Role::Index)},
       .evaluate = triangle_mask,
       .result_type = always<DType::Bool>,
       .internal = true},
  };
}

}  // namespace detcheck
