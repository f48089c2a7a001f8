// Ops that test elements, choose between them or change their type.

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

template <Fn Function>
OpDef predicate(std::string_view name, Types types, const std::vector<InputDef>& inputs = {{"A"}, {"B"}}) {
  return {.name = name,
          .inputs = inputs,
          .types = types,
          .evaluate = map_operands<Function>,
          .result_type = always<DType::Bool>,
          .widens = true};
}

Tensor is_inf(const OpCall& call) {
  Tensor result = map_operands<Fn::IsInf>(call);
  const Tensor zero = scalar(call.backend, call[0].dtype(), 0);
  for (const auto& [detects, other_sign] :
       {std::pair{"detect_negative", Fn::Greater}, std::pair{"detect_positive", Fn::Less}}) {
    if (call.flag(detects)) continue;
    result = map(call.backend, Fn::And, {result, map(call.backend, other_sign, {call[0], zero})});
  }
  return result;
}

// A tie shares the gradient equally.
template <Fn Function>
Value extremum_gradient(const Backward& b, size_t input) {
  const Value loses = emit(Function == Fn::Max ? "Less" : "Greater", {b[input], b[1 - input]});
  const Value tie = emit("Equal", {b[0], b[1]});
  const Value share = where(tie, b.gradient * 0.5, b.gradient);
  return sum_like(where(loses, scalar_like(share, 0), share), b[input]);
}

template <Fn Function>
constexpr std::string_view kPairwiseName = Function == Fn::Max ? "Maximum" : "Minimum";

template <Fn Function>
OpDef pairwise_extremum() {
  return {.name = kPairwiseName<Function>,
          .inputs = {{"A"}, {"B"}},
          .evaluate = map_operands<Function>,
          .gradient = extremum_gradient<Function>,
          .widens = true,
          .internal = true};
}

template <Fn Function>
OpDef extremum(std::string_view name) {
  return {.name = name,
          .inputs = {{"data", Role::Data, Presence::Repeated}},
          .types = Types::Numbers,
          .expand = [](const OpUse& use) {
            Value result = use.inputs.size() == 1 ? emit("Identity", {use[0]}) : use[0];
            for (size_t i = 1; i < use.inputs.size(); ++i) {
              result = emit(kPairwiseName<Function>, {result, use[i]});
            }
            return std::vector{result};
          }};
}

Tensor clip(const OpCall& call) {
  Tensor result = call[0];
  if (call.given(1)) result = map(call.backend, Fn::Max, {result, call[1]});
  if (call.given(2)) result = map(call.backend, Fn::Min, {result, call[2]});
  return result;
}

// An element on a bound keeps its own gradient.
Value clip_gradient(const Backward& b, size_t input) {
  const Value x = b[0];
  const Value low = b[1];
  const Value high = b[2];
  Value passed = b.gradient;
  if (input == 0) {
    if (low) passed = only_where(emit("GreaterOrEqual", {x, low}), passed);
    if (high) passed = only_where(emit("LessOrEqual", {x, high}), passed);
  } else if (input == 1) {
    passed = only_where(emit("Less", {x, low}), passed);
    if (high) passed = only_where(emit("Less", {low, high}), passed);
  } else {
    const Value above = emit("Greater", {x, high});
    passed = only_where(low ? emit("Or", {above, emit("Less", {high, low})}) : above, passed);
  }
  return sum_like(passed, b[input]);
}

Value where_gradient(const Backward& b, size_t input) {
  const Value zero = scalar_like(b.gradient, 0);
  return sum_like(input == 1 ? where(b[0], b.gradient, zero) : where(b[0], zero, b.gradient), b[input]);
}

DType cast_target(const AttributeReader& attributes) {
  return dtype_named(attributes.text("to")).value_or(DType::Float32);
}

}  // namespace

std::vector<OpDef> selection_ops() {
  return {
      predicate<Fn::Equal>("Equal", Types::Any),
      predicate<Fn::Less>("Less", Types::Numbers),
      predicate<Fn::LessOrEqual>("LessOrEqual", Types::Numbers),
      predicate<Fn::Greater>("Greater", Types::Numbers),
      predicate<Fn::GreaterOrEqual>("GreaterOrEqual", Types::Numbers),
      predicate<Fn::And>("And", Types::Bools),
      predicate<Fn::Or>("Or", Types::Bools),
      predicate<Fn::Not>("Not", Types::Bools, {{"X"}}),
      predicate<Fn::IsNaN>("IsNaN", Types::Floats, {{"X"}}),
      {.name = "IsInf",
       .inputs = {{"X"}},
       .types = Types::Floats,
       .attributes = {integer_attribute("detect_negative", 1), integer_attribute("detect_positive", 1)},
       .evaluate = is_inf,
       .result_type = always<DType::Bool>,
       .widens = true},
      extremum<Fn::Min>("Min"),
      extremum<Fn::Max>("Max"),
      pairwise_extremum<Fn::Min>(),
      pairwise_extremum<Fn::Max>(),
      {.name = "Clip",
       .inputs = {{"input"}, optional("min"), optional("max")},
       .types = Types::Numbers,
       .evaluate = clip,
       .gradient = clip_gradient,
       .widens = true},
      {.name = "Where",
       .inputs = {{"condition", Role::Flag}, {"X"}, {"Y"}},
       .evaluate = map_operands<Fn::Where>,
       .gradient = where_gradient,
       .widens = true},
      {.name = "Cast",
       .inputs = {{"input"}},
       // `saturate` concerns only the 8-bit floats.
       .attributes = {{.name = "to", .kind = AttributeDef::Kind::Type, .required = true},
                      integer_attribute("saturate", 1)},
       .evaluate = [](const OpCall& call) { return call.backend.cast(call[0], cast_target(call)); },
       .gradient = [](const Backward& b, size_t) { return cast(b.gradient, b[0].dtype); },
       .result_type = [](const OpUse& use) { return cast_target(use); }},
  };
}

}  // namespace detcheck
