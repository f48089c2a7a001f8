#include "core/program/builder.h"

#include <stdexcept>

#include "core/model/pins.h"

namespace detcheck {
namespace {

DType data_type(const OpDef& op, const OpUse& use) {
  for (size_t i = 0; i < use.inputs.size(); ++i) {
    if (use[i] && op.input(i).role == Role::Data) return use[i].dtype;
  }
  return DType::Float32;
}

Seed seed_of(const Attributes& attributes, Seed model_seed) {
  const auto own = attributes.find("seed");
  if (own == attributes.end()) return model_seed;
  const auto* number = std::get_if<int64_t>(&own->second);
  return number != nullptr ? Seed(*number) : std::nullopt;
}

}  // namespace

void Builder::enter(const std::string& name, std::string_view op, Phase phase, int line) {
  // An optimizer is one place to mend, whichever parameter it went wrong for.
  enter({{.node = name,
          .op = std::string(op),
          .phase = phase,
          .source = location(model_->path.filename(), line),
          .unit = phase > Phase::Backward ? std::string(op) : name,
          .pin = kernel_pin(name)},
         line});
}

Value Builder::emit(std::string_view op, std::vector<Value> inputs, Attributes attributes) {
  const OpDef* definition = find_op(op);
  if (definition == nullptr) throw std::logic_error("lowering emitted the unknown op " + std::string(op));
  return apply(*definition, std::move(inputs), std::move(attributes)).front();
}

Value Builder::constant(Tensor value) {
  const Value slot = new_slot(value.dtype());
  program_.constants[slot.slot] = std::move(value);
  return slot;
}

std::vector<Value> Builder::apply(const OpDef& op, std::vector<Value> inputs, Attributes attributes) {
  for (const AttributeDef& attribute : op.attributes) {
    if (attribute.fallback.index() != 0) attributes.emplace(attribute.name, attribute.fallback);
  }
  OpUse use{AttributeReader(attributes), std::move(inputs)};
  if (op.expand != nullptr) return expand(op, std::move(use));

  const Value result = new_slot(op.result_type != nullptr ? op.result_type(use) : data_type(op, use));
  Instruction& instruction = append(Instruction::Kind::Compute, op.name);
  for (const Value& input : use.inputs) instruction.inputs.push_back(input.slot);
  instruction.output = result.slot;
  instruction.dtype = result.dtype;
  instruction.op = &op;
  instruction.on_host = context_.on_host;
  if (op.freedom == Freedom::Draw) {
    instruction.seed = seed_of(attributes, model_->seed);
    Site site = *instruction.site;
    site.origin = Origin::Draw;
    site.pin = seed_pin(site.node);
    instruction.site = intern(std::move(site));
  }
  instruction.attributes = std::move(attributes);
  return {result};
}

std::vector<Value> Builder::expand(const OpDef& op, OpUse use) {
  const DType type = data_type(op, use);
  if (!op.widens || !is_half(type)) return op.expand(use);
  for (size_t i = 0; i < use.inputs.size(); ++i) {
    if (use[i] && op.input(i).role == Role::Data) use.inputs[i] = cast(use[i], DType::Float32);
  }
  std::vector<Value> results = op.expand(use);
  for (Value& result : results) {
    if (result.dtype == DType::Float32) result = cast(result, type);
  }
  return results;
}

Value Builder::new_slot(DType dtype) {
  dtypes_.push_back(dtype);
  program_.constants.emplace_back();
  return value_of(static_cast<Slot>(dtypes_.size() - 1));
}

Value Builder::value_of(Slot slot) { return slot == kNoSlot ? Value{} : Value{this, slot, dtypes_[slot]}; }

Value Builder::load(const TensorSpec& tensor, DType dtype) {
  const Value value = new_slot(dtype);
  Instruction& instruction = append(Instruction::Kind::Load, context_.site.op);
  instruction.output = value.slot;
  instruction.dtype = dtype;
  instruction.tensor = &tensor;
  return value;
}

void Builder::store(Value variable, Value value, bool is_parameter) {
  Instruction& instruction = append(Instruction::Kind::Store, "Store");
  instruction.inputs = {value.slot};
  instruction.output = variable.slot;
  instruction.dtype = variable.dtype;
  instruction.writes_parameter = is_parameter;
}

void Builder::probe(Value value, const std::string& name, Part part) {
  Instruction& instruction = append(Instruction::Kind::Probe, "Probe");
  instruction.inputs = {value.slot};
  instruction.name = name;
  instruction.part = part;
}

void Builder::end_step() {
  enter("", "", Phase::Update, 0);
  append(Instruction::Kind::EndStep, "");
}

Instruction& Builder::append(Instruction::Kind kind, std::string_view kernel) {
  Site site = context_.site;
  site.kernel = kernel;
  std::vector<Instruction>& list = site.phase == Phase::Init ? program_.init : program_.step;
  return list.emplace_back(Instruction{.kind = kind,
                                       .site = intern(std::move(site)),
                                       .line = context_.line,
                                       .worker = worker_,
                                       .gate = context_.gate,
                                       .kernel = context_.kernel});
}

}  // namespace detcheck
