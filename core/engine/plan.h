#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/program/program.h"

namespace detcheck {

struct PlanSpec {
  struct Backward {
    std::string of;
    std::string gradient;  // The input that holds the gradient of `of`, and has its shape.
  };

  std::vector<std::pair<std::string, DType>> inputs;
  std::vector<Node> nodes;
  std::optional<Backward> backward;
  std::vector<std::string> outputs;  // With `backward`, "grad:NAME" is an input's gradient.
};

// From the JSON that docs/library.md describes. Throws Error.
PlanSpec read_plan(const std::string& json);

// A few ops, lowered once, to run on the reference kernels with tensors of any shapes. It makes no events.
class Plan {
 public:
  // Throws Error.
  explicit Plan(const PlanSpec& spec);

  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return outputs_.size(); }
  // False if only its shape matters, so that it needs no storage.
  bool reads(size_t input) const { return is_read_[inputs_[input].slot]; }

  // An output is put in its place in `memory`, if it has one and that takes no copy. That memory may be an
  // input's. Held kernels may still have to run. Throws Misfit or InvalidValue.
  std::vector<Tensor> run(Backend& backend, const std::vector<Tensor>& inputs,
                          const std::vector<Tensor>& memory = {}) const;

 private:
  struct Input {
    std::string name;
    DType dtype;
    Slot slot;
  };

  void keep_needed(std::vector<Instruction> all);
  bool may_write(const Tensor& memory, const Instruction& writer, const std::vector<Tensor>& inputs) const;

  std::vector<Input> inputs_;
  std::vector<Slot> outputs_;
  std::vector<Tensor> constants_;  // By slot.
  std::vector<bool> is_read_;
  std::vector<Instruction> instructions_;
  bool is_arithmetic_ = true;  // Each op is one elementwise kernel, so the last may write over an input.
};

}  // namespace detcheck
