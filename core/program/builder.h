#pragma once

#include <string>
#include <vector>

#include "core/program/program.h"

namespace detcheck {

// Whose instructions are being appended.
struct Context {
  Site site;  // But for its kernel.
  int line = 0;
  std::optional<KernelFamily> kernel;
  bool on_host = false;
  Slot gate = kNoSlot;
};

// Appends instructions to a program, expanding compositions down to ops that have kernels.
class Builder : public Emitter {
 public:
  explicit Builder(const Model& model) : model_(&model) {}

  const Model& model() const { return *model_; }
  Program& program() { return program_; }
  Context& context() { return context_; }
  void enter(Context context) { context_ = std::move(context); }
  int worker() const { return worker_; }
  void use_worker(int worker) { worker_ = worker; }
  // For instructions that no node of the file stands for.
  void enter(const std::string& name, std::string_view op, Phase phase, int line);

  Value emit(std::string_view op, std::vector<Value> inputs, Attributes attributes) override;
  Value constant(Tensor value) override;
  // All of an op's outputs. Throws Misfit.
  std::vector<Value> apply(const OpDef& op, std::vector<Value> inputs, Attributes attributes);

  Value scalar(DType dtype, double number) { return scalar_like({this, kNoSlot, dtype}, number); }
  Value new_slot(DType dtype);
  Value value_of(Slot slot);
  Value load(const TensorSpec& tensor, DType dtype);
  void store(Value variable, Value value, bool is_parameter = false);
  void probe(Value value, const std::string& name, Part part);
  void end_step();

 private:
  Instruction& append(Instruction::Kind kind, std::string_view kernel);
  std::vector<Value> expand(const OpDef& op, OpUse use);

  const Model* model_;
  Program program_;
  Context context_;
  int worker_ = 0;
  std::vector<DType> dtypes_;
};

}  // namespace detcheck
