#include <numbers>

#include "core/ops/families.h"
#include "core/ops/support.h"

namespace detcheck {
namespace {

// A gradient in one pass, from the incoming gradient and a value that the forward op saved.
template <Fn Function>
OpDef fused_gradient(std::string_view name) {
  return {.name = name,
          .inputs = {{"gradient"}, {"saved"}},
          .evaluate = map_operands<Function>,
          .widens = true,
          .internal = true};
}

bool uses_tanh(const AttributeReader& attributes) { return attributes.text("approximate") == "tanh"; }

Value erf_gradient(const Backward& b, size_t /*input*/) {
  return emit("Exp", {-(b[0] * b[0])}) * (2 * std::numbers::inv_sqrtpi) * b.gradient;
}

std::vector<Value> expand_leaky_relu(const OpUse& use) {
  const Value is_positive = emit("Greater", {use[0], scalar_like(use[0], 0)});
  return {where(is_positive, use[0], use[0] * use.number("alpha"))};
}

}  // namespace

std::vector<OpDef> activation_ops() {
  return {
      unary<Fn::Tanh>("Tanh", Types::Floats,
                      [](const Backward& b, size_t) {
                        return emit("TanhGrad", {b.gradient, b.result});
                      }),
      unary<Fn::Sigmoid>("Sigmoid", Types::Floats,
                         [](const Backward& b, size_t) {
                           return emit("SigmoidGrad", {b.gradient, b.result});
                         }),
      unary<Fn::Relu>("Relu", Types::Numbers,
                      [](const Backward& b, size_t) {
                        return emit("ReluGrad", {b.gradient, b.result});
                      }),
      unary<Fn::Softplus>("Softplus", Types::Floats,
                          [](const Backward& b, size_t) {
                            return emit("SoftplusGrad", {b.gradient, b[0]});
                          }),
      unary<Fn::Erf>("Erf", Types::Floats, erf_gradient),
      {.name = "LeakyRelu",
       .inputs = {{"X"}},
       .types = Types::Floats,
       .attributes = {number_attribute("alpha", 0.01)},
       .expand = expand_leaky_relu,
       .widens = true},
      {.name = "Gelu",
       .inputs = {{"X"}},
       .types = Types::Floats,
       .attributes = {choice_attribute("approximate", {"none", "tanh"})},
       .evaluate =
           [](const OpCall& call) {
             return map(call.backend, uses_tanh(call) ? Fn::GeluTanh : Fn::Gelu, {call[0]});
           },
       .gradient =
           [](const Backward& b, size_t) {
             return emit(uses_tanh(b) ? "GeluTanhGrad" : "GeluGrad", {b.gradient, b[0]});
           },
       .widens = true},
      fused_gradient<Fn::TanhGrad>("TanhGrad"),
      fused_gradient<Fn::SigmoidGrad>("SigmoidGrad"),
      fused_gradient<Fn::ReluGrad>("ReluGrad"),
      fused_gradient<Fn::SoftplusGrad>("SoftplusGrad"),
      fused_gradient<Fn::GeluGrad>("GeluGrad"),
      fused_gradient<Fn::GeluTanhGrad>("GeluTanhGrad"),
  };
}

}  // namespace detcheck
