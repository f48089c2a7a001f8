#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/events/event.h"
#include "core/model/model.h"
#include "core/ops/op.h"

namespace detcheck {

struct Instruction {
  enum class Kind : uint8_t {
    Compute,  // output = op(inputs)
    Load,     // output = the value of `tensor` in this step
    Store,    // output, a variable, = inputs[0]
    Probe,    // Shows inputs[0] to the checks, as `name`.
    EndStep,  // Its worker has ended the step.
  };

  Kind kind = Kind::Compute;
  const Site* site = nullptr;
  int line = 0;
  int worker = 0;
  std::string switch_point;  // If a schedule may stop its worker before it.
  std::vector<Slot> inputs;  // kNoSlot for one that is skipped.
  Slot output = kNoSlot;
  DType dtype = DType::Float32;  // Of the output.
  Slot gate = kNoSlot;           // It runs only if this is true.
  std::vector<Slot> last_reads;  // Nothing later in the step reads their values.

  const OpDef* op = nullptr;
  Attributes attributes;
  std::optional<KernelFamily> kernel;  // Else the run's own.
  bool on_host = false;                // Its node asks for the CPU.
  Seed seed;                           // Of a draw.

  const TensorSpec* tensor = nullptr;

  bool writes_parameter = false;

  std::string name;
  Part part = Part::Parameter;

  bool draws_unseeded() const {
    return tensor != nullptr ? tensor->is_drawn() && !tensor->seed
                             : op != nullptr && op->freedom == Freedom::Draw && !seed;
  }
  bool has_free_order() const { return op != nullptr && op->freedom == Freedom::Order; }

  // Whether the value of this input is read, and not only its shape.
  bool reads(size_t input) const {
    return inputs[input] != kNoSlot && (op == nullptr || op->input(input).role != Role::Like);
  }
};

// A tensor that lasts from step to step.
struct Variable {
  std::string name;
  Slot slot = kNoSlot;
  int worker = 0;
  bool is_shared = false;  // Among asynchronous workers.
};

// A model as flat lists of instructions, for all its workers. It refers to its Model, which must outlive it.
struct Program {
  std::vector<Instruction> init;
  std::vector<Instruction> step;
  std::vector<Tensor> constants;   // By slot; with storage only for a literal.
  std::vector<Slot> step_numbers;  // By worker. The executor sets them before each step.
  std::vector<Variable> variables;
  std::multimap<Slot, std::string> names;  // Of the inputs and the nodes' results.
  std::deque<TensorSpec> restored;         // The checkpoint's tensors, which instructions load.
  std::vector<const Site*> idle_dropouts;
  std::vector<SwitchPoint> switch_points;
};

// Throws Error, with the file, line and node, at the first mistake in the model.
Program lower(const Model& model);

// "model.json:12: node `x` (Add)", to begin a message.
std::string place_of(const Model& model, const Site& site, int line);

}  // namespace detcheck
