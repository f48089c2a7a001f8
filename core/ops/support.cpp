#include "core/ops/support.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace detcheck {

Shape broadcast_or_throw(const Shape& a, const Shape& b) {
  std::optional<Shape> shape = broadcast(a, b);
  if (!shape) throw Misfit(fmt::format("shapes {} and {} do not broadcast", to_string(a), to_string(b)));
  return *std::move(shape);
}

void check_broadcasts_to(const Shape& from, const Shape& to) {
  if (broadcast(from, to) != to) {
    throw Misfit(fmt::format("shape {} does not broadcast to {}", to_string(from), to_string(to)));
  }
}

Tensor map(Backend& backend, Fn fn, std::initializer_list<Tensor> operands) {
  Shape shape = operands.begin()->shape();
  for (const Tensor& operand : operands) {
    if (operand.shape() != shape) shape = broadcast_or_throw(shape, operand.shape());
  }
  return backend.map(fn, {operands.begin(), operands.size()}, shape);
}

Tensor scalar(Backend& backend, DType dtype, double number) {
  return backend.from_host(Tensor::from_doubles(dtype, {}, std::array{number}));
}

Tensor zeros(Backend& backend, DType dtype, const Shape& shape) {
  // A copy even of one element, because callers write to it, and a GPU keeps an upload's host value.
  return window(backend, scalar(backend, dtype, 0), {0, Shape(shape.size())}, shape);
}

Tensor window(Backend& backend, const Tensor& x, const Layout& layout, const Shape& shape) {
  Tensor result = backend.allocate(x.dtype(), shape);
  backend.copy(x, layout, result, {0, strides_of(shape)}, shape);
  return result;
}

Tensor reframed(Backend& backend, const Tensor& x, const Shape& shift, const Shape& shape) {
  if (shape == x.shape() && shift == Shape(shape.size())) return x;
  Layout from{0, strides_of(x.shape())};
  Layout to{0, strides_of(shape)};
  Shape overlap;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t start = std::max<int64_t>(0, shift[axis]);
    overlap.push_back(std::min(shape[axis], x.shape()[axis] + shift[axis]) - start);
    if (overlap.back() <= 0) return zeros(backend, x.dtype(), shape);
    from.offset += (start - shift[axis]) * from.strides[axis];
    to.offset += start * to.strides[axis];
  }
  Tensor result = backend.allocate(x.dtype(), shape);
  if (overlap != shape)
    backend.copy(scalar(backend, x.dtype(), 0), {0, {0}}, result, {0, {1}}, {result.size()});
  backend.copy(x, from, result, to, overlap);
  return result;
}

Tensor counting(Backend& backend, int64_t count, int64_t step) {
  Shape numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = i * step;
  return rows_on(backend, numbers);
}

Tensor expanded(Backend& backend, const Tensor& x, const Shape& shape) {
  if (element_count(shape) == x.size()) return x.reshaped(shape);
  return window(backend, x, {0, broadcast_strides(x.shape(), shape)}, shape);
}

Tensor transposed(Backend& backend, const Tensor& x, const Shape& order) {
  if (std::ranges::is_sorted(order)) return x;
  const Shape strides = strides_of(x.shape());
  Shape shape;
  Layout layout;
  for (const int64_t axis : order) {
    shape.push_back(x.shape()[axis]);
    layout.strides.push_back(strides[axis]);
  }
  return window(backend, x, layout, shape);
}

Tensor reduced_over(const OpCall& call, Combine combine, const Tensor& x, const std::vector<bool>& reduced) {
  Shape shape = x.shape();
  Shape axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!reduced[axis] || shape[axis] == 1) continue;
    axes.push_back(axis);
    shape[axis] = 1;
  }
  if (axes.empty()) return x;

  // Kept axes that lie among the reduced ones move in front, which leaves one run of axes to combine.
  Shape order;
  for (int64_t axis = 0; axis < axes.back(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) order.push_back(axis);
  }
  const int64_t first = std::ssize(order);
  const int64_t last = axes.back() + 1;
  order.insert(order.end(), axes.begin(), axes.end());
  for (int64_t axis = last; axis < x.rank(); ++axis) order.push_back(axis);

  const Tensor moved = transposed(call.backend, x, order);
  const Shape& sizes = moved.shape();
  const Shape folded = {span_of(sizes, 0, first), span_of(sizes, first, last),
                        span_of(sizes, last, x.rank())};
  return call.backend.reduce(combine, moved.reshaped(folded), call.kernel).reshaped(shape);
}

Tensor summed_to(const OpCall& call, const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  std::vector<bool> reduced(x.rank() - shape.size(), true);
  for (const int64_t size : shape) reduced.push_back(size == 1);
  return reduced_over(call, Combine::Add, x, reduced).reshaped(shape);
}

void check_possible(const Shape& shape) {
  // Fixed, so that the verdict does not depend on the machine's memory.
  constexpr double kMostElements = 0x1p40;
  double count = 1;
  for (const int64_t size : shape) {
    count *= static_cast<double>(std::max<int64_t>(size, 1));
    if (size < 0 || count > kMostElements) {
      throw InvalidValue(fmt::format("no tensor can have the shape {}", to_string(shape)));
    }
  }
}

int64_t span_of(const Shape& shape, int64_t first, int64_t last) {
  return element_count(std::span(shape).subspan(first, last - first));
}

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw Misfit(fmt::format("axis {} is out of range for a tensor of rank {}", axis, rank));
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<bool> marked_axes(const Shape& axes, int64_t rank) {
  std::vector<bool> marked(rank);
  for (const int64_t given : axes) {
    const int64_t axis = checked_axis(given, rank);
    if (marked[axis]) throw Misfit(fmt::format("axes {} name axis {} twice", to_string(axes), axis));
    marked[axis] = true;
  }
  return marked;
}

Shape integers_of(const OpCall& call, size_t operand) {
  return call.given(operand) ? call.backend.to_host(call[operand]).to_integers() : Shape{};
}

double only_value_of(const OpCall& call, size_t operand, std::string_view name) {
  if (call[operand].size() != 1) {
    throw Misfit(
        fmt::format("`{}` must have one element, but has shape {}", name, to_string(call[operand].shape())));
  }
  return call.backend.to_host(call[operand]).at(0);
}

void throw_out_of_range(int64_t index, int64_t position, const Shape& index_shape, int64_t lowest,
                        int64_t size) {
  throw InvalidValue(fmt::format("index {} at {} is outside the range [{}, {})", index,
                                 to_string(coordinates_of(position, index_shape)), lowest, size));
}

void resolve_indices(Shape& indices, const Shape& index_shape, int64_t lowest, int64_t size) {
  for (int64_t position = 0; position < std::ssize(indices); ++position) {
    int64_t& index = indices[position];
    if (index < lowest || index >= size) throw_out_of_range(index, position, index_shape, lowest, size);
    if (index < 0) index += size;
  }
}

Tensor rows_on(Backend& backend, const Shape& rows) {
  return backend.from_host(Tensor::from_integers({std::ssize(rows)}, rows));
}

}  // namespace detcheck
