#pragma once

#include <map>
#include <string>

#include "core/program/builder.h"
#include "core/program/scope.h"

namespace detcheck {

// Declares the tensors that a model is given, and those that last from step to step. Where the model starts
// from a checkpoint, the lasting ones take their values from there.
class Variables {
 public:
  Variables(Builder& builder, Scope& scope);

  void declare_given(const TensorSpec& tensor, Binding::Kind kind);
  // State that lowering adds. It has the parameter's type and shape.
  Value declare_slot(const std::string& slot, const std::string& parameter, double initial, int line);
  Value declare_scalar(const std::string& name, DType dtype, double initial, int line);

  // Throws Error if the checkpoint holds a tensor that was not declared.
  void check_checkpoint_used() const;
  void probe_all(Phase phase);

 private:
  Value restored(const std::string& name, DType dtype, const Shape& shape);
  Value declare_state(const std::string& name, Value value);
  [[noreturn]] void fail(const std::string& cause) const;

  Builder* builder_;
  Scope* scope_;
  const Model* model_;
  std::map<std::string, Tensor> saved_;  // Those of the checkpoint that are not yet declared.
  std::map<std::string, Shape> shapes_;  // Of the parameters, if there is a checkpoint.
};

// "optimizer.m:w".
std::string slot_name(const std::string& slot, const std::string& parameter);

}  // namespace detcheck
