// Softmax, dropout and losses.

#include <fmt/format.h>

#include <array>
#include <numeric>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

template <bool Logarithm>
Tensor softmax(const OpCall& call) {
  const int64_t rank = call[0].rank();
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  const int64_t axis = checked_axis(call.integer("axis"), rank);
  std::swap(order[axis], order.back());
  const Tensor x = transposed(call.backend, call[0], order);
  const Tensor rows = x.reshaped({span_of(x.shape(), 0, rank - 1), x.shape().back()});
  return transposed(call.backend, call.backend.softmax(rows, Logarithm).reshaped(x.shape()), order);
}

template <bool Logarithm>
Value softmax_gradient(const Backward& b, size_t /*input*/) {
  const Value axes = integers(b.gradient, {b.integer("axis")});
  if (Logarithm) {
    const Value total = emit("ReduceSum", {b.gradient, axes});
    return b.gradient - emit("Exp", {b.result}) * total;
  }
  return b.result * (b.gradient - emit("ReduceSum", {b.gradient * b.result, axes}));
}

template <bool Logarithm>
OpDef softmax_op(std::string_view name) {
  return {.name = name,
          .inputs = {{"input"}},
          .types = Types::Floats,
          .attributes = {integer_attribute("axis", -1)},
          .evaluate = softmax<Logarithm>,
          .gradient = softmax_gradient<Logarithm>,
          .widens = true};
}

Tensor dropout_mask(const OpCall& call) {
  const bool training = only_value_of(call, 2, "training_mode") != 0;
  const double ratio = only_value_of(call, 1, "ratio");
  if (!training) return expanded(call.backend, scalar(call.backend, DType::Bool, 1), call[0].shape());
  if (!(ratio >= 0 && ratio < 1)) throw Misfit(fmt::format("the ratio is {:g}, outside [0, 1)", ratio));
  const Tensor uniform = call.backend.draw({}, call.draw_key, DType::Float32, call[0].shape());
  return map(call.backend, Fn::GreaterOrEqual, {uniform, scalar(call.backend, DType::Float32, ratio)});
}

std::vector<Value> expand_dropout(const OpUse& use) {
  const Value x = use[0];
  const Value scalar_shape = integers(x, {});
  const Value ratio = use[1] ? emit("StopGradient", {cast(use[1], x.dtype)}) : scalar_like(x, 0.5);
  const Value training =
      use[2] ? use[2] : x.emitter->constant(Tensor::from_doubles(DType::Bool, {}, std::array{0.0}));
  const Value mask = emit("DropoutMask", {x, ratio, training}, use.attributes());
  const Value scale = emit("Reshape", {emit("Reciprocal", {1 - only_where(training, ratio)}), scalar_shape});
  return {x * only_where(mask, scale), mask};
}

// Flat positions in scores [N, C, ...] of the classes that labels [N, ...] name.
Tensor class_positions(const OpCall& call) {
  const Shape& scores = call[0].shape();
  Shape expected = scores;
  if (scores.size() >= 2) expected.erase(expected.begin() + 1);
  if (scores.size() < 2 || call[1].shape() != expected) {
    throw Misfit(
        fmt::format("labels of shape {} do not fit scores of shape {}: they must be [N,...] and [N,C,...]",
                    to_string(call[1].shape()), to_string(scores)));
  }
  const int64_t classes = scores[1];
  if (call.given(2) && call[2].shape() != Shape{classes}) {
    throw Misfit(fmt::format("weights of shape {} do not fit scores of shape {}", to_string(call[2].shape()),
                             to_string(scores)));
  }
  Shape positions = integers_of(call, 1);
  resolve_indices(positions, expected, 0, classes);
  const int64_t inner = span_of(scores, 2, std::ssize(scores));
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    positions[i] = (i / inner * classes + positions[i]) * inner + i % inner;
  }
  return rows_on(call.backend, positions);
}

// The loss, and the logarithms of the probabilities, which are the scores or their log-softmax.
template <bool TakesSoftmax>
std::vector<Value> expand_class_loss(const OpUse& use) {
  const Value scores = use[0];
  const Value weights = use[2];
  Value labels = cast(use[1], DType::Int64);
  Value counted;
  if (use.has("ignore_index")) {
    const Value ignored =
        scores.emitter->constant(Tensor::from_integers({}, Shape{use.integer("ignore_index")}));
    counted = emit("Not", {emit("Equal", {labels, ignored})});
    labels = only_where(counted, labels);
  }
  const Value positions = emit("ClassPositions", {scores, labels, weights});
  const Value log_probabilities =
      TakesSoftmax ? emit("LogSoftmax", {scores}, {{"axis", int64_t{1}}}) : scores;
  Value losses = -emit("PickElements", {log_probabilities, positions, labels});
  Value weight = weights ? emit("Gather", {weights, labels}) : scalar_like(scores, 1);
  if (weights) losses = losses * weight;
  if (counted) {
    losses = only_where(counted, losses);
    weight = only_where(counted, weight);
  }
  if (use.text("reduction") == "none") return {losses, log_probabilities};

  const Attributes to_scalar = {{"keepdims", int64_t{0}}};
  const Value total = emit("ReduceSum", {losses}, to_scalar);
  if (use.text("reduction") == "sum") return {total, log_probabilities};
  return {total / emit("ReduceSum", {emit("BroadcastLike", {weight, losses})}, to_scalar), log_probabilities};
}

}  // namespace

std::vector<OpDef> layer_ops() {
  return {
      softmax_op<false>("Softmax"),
      softmax_op<true>("LogSoftmax"),
      {.name = "Dropout",
       .inputs = {{"data"}, optional("ratio", Role::Number), optional("training_mode", Role::Flag)},
       .types = Types::Floats,
       .attributes = {{.name = "seed", .kind = AttributeDef::Kind::SeedOrNull}},
       .outputs = 2,
       .expand = expand_dropout,
       .widens = true},
      {.name = "DropoutMask",
       .inputs = {like("like"), {"ratio", Role::Number}, {"training_mode", Role::Flag}},
       .evaluate = dropout_mask,
       .result_type = always<DType::Bool>,
       .freedom = Freedom::Draw,
       .internal = true},
      {.name = "SoftmaxCrossEntropyLoss",
       .inputs = {{"scores"}, {"labels", Role::Index}, optional("weights")},
       .types = Types::Floats,
       .attributes = {choice_attribute("reduction", {"mean", "sum", "none"}), {.name = "ignore_index"}},
       .outputs = 2,
       .expand = expand_class_loss<true>,
       .widens = true},
      {.name = "NegativeLogLikelihoodLoss",
       .inputs = {{"input"}, {"target", Role::Index}, optional("weight")},
       .types = Types::Floats,
       .attributes = {choice_attribute("reduction", {"mean", "sum", "none"}), {.name = "ignore_index"}},
       .expand = expand_class_loss<false>,
       .widens = true},
      {.name = "ClassPositions",
       .inputs = {like("scores"), {"labels", Role::Index}, optional("weights", Role::Like)},
       .evaluate = class_positions,
       .result_type = always<DType::Int64>,
       .internal = true},
  };
}

}  // namespace detcheck
