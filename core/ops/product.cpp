#include <fmt/format.h>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }
int64_t rows_of(const Shape& shape) { return shape[shape.size() - 2]; }

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

// A vector on the left is a row, and on the right a column.
Shape as_left(const Shape& shape) { return shape.size() == 1 ? Shape{1, shape[0]} : shape; }
Shape as_right(const Shape& shape) { return shape.size() == 1 ? Shape{shape[0], 1} : shape; }

Tensor stacked(Backend& backend, const Tensor& x, const Shape& batch) {
  const int64_t rows = rows_of(x.shape());
  const int64_t columns = x.shape().back();
  if (element_count(batch_of(x.shape())) == 1) return x.reshaped({1, rows, columns});
  return expanded(backend, x, with_matrix(batch, rows, columns))
      .reshaped({element_count(batch), rows, columns});
}

// Multiplies operands of rank 2 or more whose batch axes broadcast.
Tensor multiply(const OpCall& call, Product product) {
  const Shape batch = broadcast_or_throw(batch_of(product.left.shape()), batch_of(product.right.shape()));
  product.left = stacked(call.backend, product.left, batch);
  product.right = stacked(call.backend, product.right, batch);
  const Shape left = product.left.shape();
  const int64_t rows = left[product.transpose_left ? 2 : 1];
  const int64_t columns = product.right.shape()[product.transpose_right ? 1 : 2];
  // One tall product is faster than many short ones, and a row's result is the same in both.
  if (product.right.shape()[0] == 1 && !product.transpose_left) {
    product.left = product.left.reshaped({1, left[0] * left[1], left[2]});
  }
  return call.backend.matmul(product, call.kernel).reshaped(with_matrix(batch, rows, columns));
}

[[noreturn]] void throw_cannot_multiply(const OpCall& call, std::string_view why) {
  throw Misfit(fmt::format("cannot multiply shapes {} and {}: {}", to_string(call[0].shape()),
                           to_string(call[1].shape()), why));
}

void check_inner_sizes(const OpCall& call, int64_t left, int64_t right) {
  if (left != right) throw_cannot_multiply(call, fmt::format("the inner sizes are {} and {}", left, right));
}

Tensor matmul(const OpCall& call) {
  if (call[0].rank() == 0 || call[1].rank() == 0) throw_cannot_multiply(call, "one is a scalar");
  const Shape left = as_left(call[0].shape());
  const Shape right = as_right(call[1].shape());
  check_inner_sizes(call, left.back(), rows_of(right));
  if (!broadcast(batch_of(left), batch_of(right)))
    throw_cannot_multiply(call, "the batches do not broadcast");

  const Tensor result = multiply(call, {call[0].reshaped(left), call[1].reshaped(right)});
  Shape shape = result.shape();
  if (call[0].rank() == 1) shape.erase(shape.end() - 2);
  if (call[1].rank() == 1) shape.pop_back();
  return result.reshaped(shape);
}

Tensor as_matrices(const Tensor& gradient, const Shape& left, const Shape& right) {
  const Shape batch = broadcast_or_throw(batch_of(left), batch_of(right));
  return gradient.reshaped(with_matrix(batch, rows_of(left), right.back()));
}

Tensor matmul_left_gradient(const OpCall& call) {
  const Shape left = as_left(call[1].shape());
  const Shape right = as_right(call[2].shape());
  const Tensor product = multiply(
      call,
      {.left = as_matrices(call[0], left, right), .right = call[2].reshaped(right), .transpose_right = true});
  return summed_to(call, product, left).reshaped(call[1].shape());
}

Tensor matmul_right_gradient(const OpCall& call) {
  const Shape left = as_left(call[1].shape());
  const Shape right = as_right(call[2].shape());
  Product product{
      .left = call[1].reshaped(left), .right = as_matrices(call[0], left, right), .transpose_left = true};
  if (right.size() == 2) {  // Shared weights: the sum over the batch is part of the product.
    const int64_t rows = span_of(left, 0, std::ssize(left) - 1);
    product.left = product.left.reshaped({rows, left.back()});
    product.right = product.right.reshaped({rows, right.back()});
  }
  return summed_to(call, multiply(call, product), right).reshaped(call[2].shape());
}

Tensor linear(const OpCall& call) {
  if (call[0].rank() != 2 || call[1].rank() != 2) throw_cannot_multiply(call, "Gemm takes two matrices");
  Product product{call[0], call[1], call.flag("transA"), call.flag("transB")};
  check_inner_sizes(call, call[0].shape()[product.transpose_left ? 0 : 1],
                    call[1].shape()[product.transpose_right ? 1 : 0]);
  if (!call.given(2)) return multiply(call, product);

  const Shape shape = {call[0].shape()[product.transpose_left ? 1 : 0],
                       call[1].shape()[product.transpose_right ? 0 : 1]};
  const Tensor& bias = call[2];
  if (broadcast(bias.shape(), shape) != shape) {
    throw Misfit(fmt::format("the bias has shape {}, which does not broadcast to the product's {}",
                             to_string(bias.shape()), to_string(shape)));
  }
  if (bias.shape() != Shape{shape[1]}) return map(call.backend, Fn::Add, {multiply(call, product), bias});
  product.bias = bias;
  return multiply(call, product);
}

Value emit_linear(Value a, bool transpose_a, Value b, bool transpose_b, Value bias = {}) {
  return emit("Linear", {a, b, bias}, {{"transA", int64_t{transpose_a}}, {"transB", int64_t{transpose_b}}});
}

Value linear_gradient(const Backward& b, size_t input) {
  const bool transpose_a = b.flag("transA");
  const bool transpose_b = b.flag("transB");
  if (input == 0) {
    return transpose_a ? emit_linear(b[1], transpose_b, b.gradient, true)
                       : emit_linear(b.gradient, false, b[1], !transpose_b);
  }
  if (input == 1) {
    return transpose_b ? emit_linear(b.gradient, true, b[0], transpose_a)
                       : emit_linear(b[0], !transpose_a, b.gradient, false);
  }
  return sum_like(b.gradient, b[2]);
}

// Integers are scaled and summed in float64, so that they are truncated only once.
Value scaled(Value x, double factor) {
  const Value wide = cast(x, is_float(x.dtype) ? x.dtype : DType::Float64);
  return factor == 1 ? wide : wide * factor;
}

std::vector<Value> expand_gemm(const OpUse& use) {
  const double alpha = use.number("alpha");
  const double beta = use.number("beta");
  // As in BLAS, a beta of 0 drops C with any NaN in it.
  const Value bias = beta != 0 ? use[2] : Value{};
  const auto product = [&](Value added) {
    return emit_linear(use[0], use.flag("transA"), use[1], use.flag("transB"), added);
  };
  if (alpha == 1 && (!bias || beta == 1)) return {product(bias)};
  Value result = scaled(product({}), alpha);
  if (bias) result = result + emit("FitInside", {scaled(bias, beta), result});
  return {cast(result, use[0].dtype)};
}

OpDef matmul_gradient(std::string_view name, std::vector<InputDef> inputs,
                      Tensor (*evaluate)(const OpCall&)) {
  return {.name = name,
          .inputs = std::move(inputs),
          .evaluate = evaluate,
          .widens = true,
          .freedom = Freedom::Split,
          .internal = true};
}

}  // namespace

std::vector<OpDef> product_ops() {
  return {
      {.name = "MatMul",
       .inputs = {{"A"}, {"B"}},
       .types = Types::Numbers,
       .evaluate = matmul,
       .gradient =
           [](const Backward& b, size_t i) {
             return emit(i == 0 ? "MatMulLeftGrad" : "MatMulRightGrad", {b.gradient, b[0], b[1]});
           },
       .widens = true,
       .is_product = true,
       .freedom = Freedom::Split},
      matmul_gradient("MatMulLeftGrad", {{"gradient"}, like("A"), {"B"}}, matmul_left_gradient),
      matmul_gradient("MatMulRightGrad", {{"gradient"}, {"A"}, like("B")}, matmul_right_gradient),
      {.name = "Gemm",
       .inputs = {{"A"}, {"B"}, optional("C")},
       .types = Types::Numbers,
       .attributes = {number_attribute("alpha", 1), number_attribute("beta", 1),
                      integer_attribute("transA", 0), integer_attribute("transB", 0)},
       .expand = expand_gemm,
       .widens = true,
       .is_product = true},
      {.name = "Linear",
       .inputs = {{"A"}, {"B"}, optional("C")},
       .evaluate = linear,
       .gradient = linear_gradient,
       .freedom = Freedom::Split,
       .internal = true},
  };
}

}  // namespace detcheck
