#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/backend/backend.h"
#include "core/base/error.h"
#include "core/model/attributes.h"
#include "core/ops/value.h"

namespace detcheck {

// Operands that do not fit the op: a mistake in the model.
class Misfit : public Error {
 public:
  using Error::Error;
};

// An index out of range or an impossible size: a finding about the data.
class InvalidValue : public Error {
 public:
  using Error::Error;
};

// Typed reading of attributes whose defaults have been filled in.
class AttributeReader {
 public:
  explicit AttributeReader(const Attributes& attributes) : attributes_(&attributes) {}

  const Attributes& attributes() const { return *attributes_; }
  bool has(std::string_view name) const { return attributes_->contains(name); }
  int64_t integer(std::string_view name) const { return std::get<int64_t>(find(name)); }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double number(std::string_view name) const { return std::get<double>(find(name)); }
  const std::string& text(std::string_view name) const { return std::get<std::string>(find(name)); }
  const Shape& list(std::string_view name) const { return std::get<Shape>(find(name)); }

 private:
  const Attribute& find(std::string_view name) const { return attributes_->find(name)->second; }

  const Attributes* attributes_;
};

// One execution of an op.
struct OpCall : AttributeReader {
  std::span<const Tensor* const> operands;  // Null for one that is skipped.
  Backend& backend;
  KernelChoice kernel;
  uint64_t draw_key = 0;

  bool given(size_t index) const { return index < operands.size() && operands[index] != nullptr; }
  const Tensor& operator[](size_t index) const { return *operands[index]; }
};

// One use of an op while a model is lowered.
struct OpUse : AttributeReader {
  std::vector<Value> inputs;

  Value operator[](size_t index) const { return index < inputs.size() ? inputs[index] : Value{}; }
};

// What a gradient rule works from.
struct Backward : OpUse {
  Value result;
  Value gradient;  // Of the loss with respect to the result.
};

enum class Role : uint8_t {
  Data,    // Has the op's type, like every other Data input.
  Flag,    // bool
  Index,   // int32 or int64
  Size,    // int32 or int64 that a shape must fit, so that a misfit may be the data's fault.
  Number,  // Has a numeric type of its own.
  Scale,   // A float that a size is worked out from; a literal keeps all its digits.
  Like,    // Only its shape is read, so its storage need not be kept.
};

enum class Presence : uint8_t { Required, Optional, Repeated };

struct InputDef {
  std::string_view name;
  Role role = Role::Data;
  Presence presence = Presence::Required;
};

struct AttributeDef {
  enum class Kind : uint8_t { Integer, Number, Text, List, SeedOrNull, Type };

  std::string_view name;
  Kind kind = Kind::Integer;
  Attribute fallback;  // Null leaves the attribute out.
  std::vector<std::string> choices;
  bool required = false;
};

enum class Types : uint8_t { Any, Numbers, Floats, Bools };

// What, besides its operands, can change the bits of a kernel's result.
enum class Freedom : uint8_t {
  None,
  Split,  // A native kernel splits its sums by thread count and instruction set.
  Order,  // A native kernel commits updates in the order that threads arrive.
  Draw,   // It draws random numbers.
};

// An op with this many outputs has as many as its node lists, and is told so in the attribute named here.
constexpr size_t kAnyOutputs = SIZE_MAX;
constexpr std::string_view kOutputCount = "outputs";

// An op either runs kernels (`evaluate`, with a `gradient` rule where one exists) or is a composition
// of other ops (`expand`), whose gradient follows from theirs.
struct OpDef {
  std::string_view name;
  std::vector<InputDef> inputs;
  Types types = Types::Any;  // Of the Data inputs.
  std::vector<AttributeDef> attributes;
  size_t outputs = 1;

  Tensor (*evaluate)(const OpCall&) = nullptr;
  // No Value means a gradient of zero.
  Value (*gradient)(const Backward&, size_t input) = nullptr;
  std::vector<Value> (*expand)(const OpUse&) = nullptr;
  DType (*result_type)(const OpUse&) = nullptr;  // The Data inputs' type if null.

  bool widens = false;      // Computes on the 16-bit types in float32, and rounds once.
  bool is_product = false;  // Mixed precision rounds its operands and its result.
  Freedom freedom = Freedom::None;
  bool internal = false;  // Emitted by lowering; a model file cannot name it.
  // Where frameworks document that this op's order is free, and the remedy there.
  std::string_view framework_note;

  const InputDef& input(size_t index) const { return inputs[std::min(index, inputs.size() - 1)]; }
};

// Every op, internal ones too, sorted by name.
const std::vector<OpDef>& all_ops();
const OpDef* find_op(std::string_view name);

// Runs an op that has `evaluate`. Throws Misfit or InvalidValue.
Tensor evaluate(const OpDef& op, const OpCall& call, DType result_type);

}  // namespace detcheck
