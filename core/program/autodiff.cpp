#include "core/program/autodiff.h"

namespace detcheck {
namespace {

bool carries_gradient(const Instruction& instruction, size_t input, const std::vector<bool>& trained) {
  const Slot slot = instruction.inputs[input];
  return slot != kNoSlot && trained[slot] && instruction.op->input(input).role == Role::Data;
}

// Marks the slots whose values change smoothly with a leaf.
std::vector<bool> trained_slots(const Program& program, const std::vector<Value>& leaves) {
  std::vector<bool> trained(program.constants.size());
  for (const Value& leaf : leaves) trained[leaf.slot] = is_float(leaf.dtype);
  for (const Instruction& instruction : program.step) {
    if (instruction.op == nullptr || instruction.op->gradient == nullptr || !is_float(instruction.dtype))
      continue;
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      if (carries_gradient(instruction, i, trained)) trained[instruction.output] = true;
    }
  }
  return trained;
}

}  // namespace

std::vector<Value> differentiate(Builder& builder, Value loss, const std::function<Value()>& seed,
                                 const std::vector<Value>& leaves,
                                 const std::function<Context(const Instruction&)>& context_of) {
  const std::vector<bool> trained = trained_slots(builder.program(), leaves);
  // A copy, because the list grows while it is walked.
  const std::vector<Instruction> forward = builder.program().step;
  std::vector<Value> gradients(trained.size());
  if (trained[loss.slot]) gradients[loss.slot] = seed();

  for (auto instruction = forward.rbegin(); instruction != forward.rend(); ++instruction) {
    if (instruction->op == nullptr || !gradients[instruction->output]) continue;
    builder.enter(context_of(*instruction));
    Backward backward{{AttributeReader(instruction->attributes), {}},
                      builder.value_of(instruction->output),
                      gradients[instruction->output]};
    for (const Slot input : instruction->inputs) backward.inputs.push_back(builder.value_of(input));
    for (size_t i = 0; i < instruction->inputs.size(); ++i) {
      if (!carries_gradient(*instruction, i, trained)) continue;
      const Value part = instruction->op->gradient(backward, i);
      Value& total = gradients[instruction->inputs[i]];
      if (part) total = total ? total + part : part;
    }
  }

  std::vector<Value> result;
  result.reserve(leaves.size());
  for (const Value& leaf : leaves) result.push_back(gradients[leaf.slot]);
  return result;
}

}  // namespace detcheck
