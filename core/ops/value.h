#pragma once

#include <string_view>
#include <vector>

#include "core/model/attributes.h"
#include "core/tensor/tensor.h"

namespace detcheck {

// A place in a running program that holds one tensor.
using Slot = int32_t;
constexpr Slot kNoSlot = -1;

class Emitter;

// A tensor of the program being built. Arithmetic on Values appends instructions to it. Operands of
// one call are evaluated in no fixed order, so name them first wherever two of them emit.
struct Value {
  Emitter* emitter = nullptr;
  Slot slot = kNoSlot;
  DType dtype = DType::Float32;

  explicit operator bool() const { return slot != kNoSlot; }
};

class Emitter {
 public:
  virtual ~Emitter() = default;
  virtual Value emit(std::string_view op, std::vector<Value> inputs, Attributes attributes) = 0;
  virtual Value constant(Tensor value) = 0;
};

// The first input must be present.
Value emit(std::string_view op, std::vector<Value> inputs, Attributes attributes = {});

Value scalar_like(Value like, double number);
Value integers(Value beside, const Shape& list);
Value cast(Value x, DType dtype);
Value where(Value condition, Value if_true, Value if_false);
// `x` where the condition holds, and zero elsewhere.
Value only_where(Value condition, Value x);
// Undoes broadcasting: sums `x` down to the shape of `like`.
Value sum_like(Value x, Value like);
// Of all the elements; in float32 for the 16-bit types.
Value norm_of(Value x);
// And, where a missing condition is true.
Value both(Value a, Value b);

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator-(Value a);
inline Value operator+(Value a, double b) { return a + scalar_like(a, b); }
inline Value operator-(Value a, double b) { return a - scalar_like(a, b); }
inline Value operator-(double a, Value b) { return scalar_like(b, a) - b; }
inline Value operator*(Value a, double b) { return a * scalar_like(a, b); }

}  // namespace detcheck
