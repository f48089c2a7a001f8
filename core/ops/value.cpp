#include "core/ops/value.h"

#include <array>
#include <string>

namespace detcheck {

Value emit(std::string_view op, std::vector<Value> inputs, Attributes attributes) {
  Emitter* emitter = inputs.front().emitter;
  return emitter->emit(op, std::move(inputs), std::move(attributes));
}

Value scalar_like(Value like, double number) {
  return like.emitter->constant(Tensor::from_doubles(like.dtype, {}, std::array{number}));
}

Value integers(Value beside, const Shape& list) {
  return beside.emitter->constant(Tensor::from_integers({std::ssize(list)}, list));
}

Value cast(Value x, DType dtype) {
  return x.dtype == dtype ? x : emit("Cast", {x}, {{"to", std::string(name_of(dtype))}});
}

Value where(Value condition, Value if_true, Value if_false) {
  return emit("Where", {condition, if_true, if_false});
}

Value only_where(Value condition, Value x) { return where(condition, x, scalar_like(x, 0)); }
Value sum_like(Value x, Value like) { return emit("SumLike", {x, like}); }

Value norm_of(Value x) {
  return emit("ReduceL2", {is_half(x.dtype) ? cast(x, DType::Float32) : x}, {{"keepdims", int64_t{0}}});
}

Value both(Value a, Value b) { return a && b ? emit("And", {a, b}) : (a ? a : b); }

Value operator+(Value a, Value b) { return emit("Add", {a, b}); }
Value operator-(Value a, Value b) { return emit("Sub", {a, b}); }
Value operator*(Value a, Value b) { return emit("Mul", {a, b}); }
Value operator/(Value a, Value b) { return emit("Div", {a, b}); }
Value operator-(Value a) { return emit("Neg", {a}); }

}  // namespace detcheck
