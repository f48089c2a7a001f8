// ScatterND and ScatterElements each turn their indices into row numbers, and share the rest.

#include <fmt/format.h>

#include <algorithm>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

[[noreturn]] void throw_does_not_fit(const OpCall& call) {
  throw Misfit(fmt::format("indices of shape {}{} do not fit data of shape {}", to_string(call[1].shape()),
                           call.given(2) ? " and updates of shape " + to_string(call[2].shape()) : "",
                           to_string(call[0].shape())));
}

Tensor rows_of_tuples(const OpCall& call) {
  const Shape& data = call[0].shape();
  const Shape& index_shape = call[1].shape();
  if (index_shape.empty() || index_shape.back() > std::ssize(data)) throw_does_not_fit(call);
  const int64_t depth = index_shape.back();
  Shape expected(index_shape.begin(), index_shape.end() - 1);
  Shape rows(element_count(expected));
  expected.insert(expected.end(), data.begin() + depth, data.end());
  if (call[2].shape() != expected) throw_does_not_fit(call);

  const Shape indices = integers_of(call, 1);
  for (int64_t position = 0; position < std::ssize(indices); ++position) {
    const int64_t size = data[position % depth];
    const int64_t index = indices[position];
    if (index < -size || index >= size) throw_out_of_range(index, position, index_shape, -size, size);
    int64_t& row = rows[position / depth];
    row = row * size + (index < 0 ? index + size : index);
  }
  return rows_on(call.backend, rows);
}

Tensor rows_of_elements(const OpCall& call) {
  const Shape& data = call[0].shape();
  const Shape& index_shape = call[1].shape();
  const int64_t rank = std::ssize(data);
  const int64_t axis = checked_axis(call.integer("axis"), rank);
  if (call[1].rank() != rank || (call.given(2) && call[2].shape() != index_shape)) throw_does_not_fit(call);
  for (int64_t other = 0; other < rank; ++other) {
    if (other != axis && index_shape[other] > data[other]) throw_does_not_fit(call);
  }
  Shape rows = integers_of(call, 1);
  resolve_indices(rows, index_shape, -data[axis], data[axis]);

  const Shape strides = strides_of(data);
  Shape at(rank);
  for (int64_t& row : rows) {
    row *= strides[axis];
    for (int64_t other = 0; other < rank; ++other) row += other == axis ? 0 : at[other] * strides[other];
    for (int64_t carry = rank - 1; carry >= 0 && ++at[carry] == index_shape[carry]; --carry) at[carry] = 0;
  }
  return rows_on(call.backend, rows);
}

// In the order of Combine.
const std::vector<std::string>& reductions() {
  static const std::vector<std::string> names = {"none", "add", "mul", "min", "max"};
  return names;
}

Combine combine_of(const AttributeReader& attributes) {
  return static_cast<Combine>(std::ranges::find(reductions(), attributes.text("reduction")) -
                              reductions().begin());
}

Tensor scatter_rows(const OpCall& call) {
  if (call[2].size() == 0) return call[0];
  const int64_t count = call[1].size();
  const int64_t inner = call[2].size() / count;
  const Scatter scatter{call[0].reshaped({1, call[0].size() / inner, inner}),
                        call[2].reshaped({1, count, inner}), call[1], combine_of(call)};
  return call.backend.scatter(scatter, call.kernel).reshaped(call[0].shape());
}

Value emit_scatter(Value data, Value rows, Value updates, const std::string& reduction) {
  if (data.dtype == DType::Bool && reduction != "none")
    throw Misfit("bools cannot be scattered with a reduction");
  return emit("ScatterRows", {data, rows, updates}, {{"reduction", reduction}});
}

Value scatter_gradient(const Backward& b, size_t input) {
  const Value data = b[0];
  const Value rows = b[1];
  const Value updates = b[2];
  // From the result's positions to those of the input in question.
  const auto back = [&](Value x) { return input == 0 ? x : emit("PickRows", {x, rows, updates}); };
  const auto matches = [](Value x, Value y) { return cast(emit("Equal", {x, y}), x.dtype); };

  switch (combine_of(b)) {
    case Combine::Add:
      return back(b.gradient);
    case Combine::Replace:
      return input == 0 ? emit_scatter(b.gradient, rows, emit("ZerosLike", {updates}), "none")
                        : back(b.gradient);
    case Combine::Mul: {
      // The product of the other factors, without dividing by a zero.
      const Value zero = scalar_like(data, 0);
      const Value data_zeros = matches(data, zero);
      const Value update_zeros = matches(updates, zero);
      const Value data_factors = data + data_zeros;
      const Value update_factors = updates + update_zeros;
      const Value zero_count = back(emit_scatter(data_zeros, rows, update_zeros, "add"));
      const Value product = back(b.gradient * emit_scatter(data_factors, rows, update_factors, "mul"));
      const Value no_other_zero = emit("Equal", {zero_count, input == 0 ? data_zeros : update_zeros});
      return only_where(no_other_zero, product / (input == 0 ? data_factors : update_factors));
    }
    default: {  // Ties share the gradient equally.
      const Value data_wins = matches(data, b.result);
      const Value update_wins = matches(updates, emit("PickRows", {b.result, rows, updates}));
      const Value share = back(b.gradient / emit_scatter(data_wins, rows, update_wins, "add"));
      return share * (input == 0 ? data_wins : update_wins);
    }
  }
}

OpDef row_finder(std::string_view name, Tensor (*evaluate)(const OpCall&)) {
  return {.name = name,
          .inputs = {like("data"), {"indices", Role::Index}, optional("updates", Role::Like)},
          .evaluate = evaluate,
          .result_type = always<DType::Int64>,
          .internal = true};
}

}  // namespace

std::vector<OpDef> scatter_ops() {
  const std::vector<InputDef> inputs = {{"data"}, {"indices", Role::Index}, {"updates"}};
  return {
      {.name = "ScatterND",
       .inputs = inputs,
       .attributes = {choice_attribute("reduction", reductions())},
       .expand =
           [](const OpUse& use) {
             return std::vector{
                 emit_scatter(use[0], emit("RowsOfTuples", use.inputs), use[2], use.text("reduction"))};
           },
       .framework_note = "PyTorch's index_put varies with repeated indices (accumulating, on a CPU) and "
                         "index_add on CUDA; use torch.use_deterministic_algorithms(True)"},
      {.name = "ScatterElements",
       .inputs = inputs,
       .attributes = {integer_attribute("axis", 0), choice_attribute("reduction", reductions())},
       .expand =
           [](const OpUse& use) {
             const Value rows = emit("RowsOfElements", use.inputs, {{"axis", use.integer("axis")}});
             return std::vector{emit_scatter(use[0], rows, use[2], use.text("reduction"))};
           },
       .framework_note = "PyTorch's scatter, scatter_add and scatter_reduce vary on CUDA; "
                         "torch.use_deterministic_algorithms(True) fixes all but a product"},
      row_finder("RowsOfTuples", rows_of_tuples),
      row_finder("RowsOfElements", rows_of_elements),
      {.name = "ScatterRows",
       .inputs = inputs,
       .evaluate = scatter_rows,
       .gradient = scatter_gradient,
       .freedom = Freedom::Order,
       .internal = true},
  };
}

}  // namespace detcheck
