#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/model/model.h"
#include "core/ops/value.h"
#include "core/program/builder.h"
#include "core/program/saved_state.h"

namespace detcheck {

struct Binding {
  enum class Kind : uint8_t { Fixed, Parameter, State, Gradient };

  Value value;
  Kind kind = Kind::Fixed;  // Assign writes any other.
};

// The names that a node may read at the point that lowering has reached.
class Scope {
 public:
  explicit Scope(const Model& model) : model_(&model) {}

  void bind(const std::string& name, Binding binding) { bindings_[name] = binding; }
  // Throws Misfit, with the nearest name or why this one is not there yet.
  const Binding& find(const std::string& name) const;

 private:
  const Model* model_;
  std::map<std::string, Binding> bindings_;
};

// Declares the tensors that one worker is given, and those that last from step to step. Where the model
// starts from a checkpoint, the lasting ones take their values from there.
class Variables {
 public:
  // Whether asynchronous workers share a variable.
  enum class Sharing : uint8_t { Shared, Own };

  // `first` is worker 0's, or null for that worker.
  Variables(Builder& builder, Scope& scope, const Variables* first, SavedState& saved)
      : builder_(&builder),
        scope_(&scope),
        first_(first != nullptr ? first : this),
        saved_(&saved),
        model_(&builder.model()) {}

  void declare_given(const TensorSpec& tensor, Binding::Kind kind);
  // State that lowering adds. It has the parameter's type and shape.
  Value declare_slot(const std::string& slot, const std::string& parameter, double initial, int line,
                     Sharing sharing = Sharing::Shared);
  Value declare_scalar(const std::string& name, DType dtype, double initial, int line,
                       Sharing sharing = Sharing::Shared);

  void probe_all(Phase phase);

 private:
  Value declare(const std::string& name, Binding::Kind kind, Sharing sharing,
                const std::function<Value()>& make);
  Value given(const TensorSpec& tensor, Binding::Kind kind);
  // No Value if it is not in the checkpoint.
  Value restored(const std::string& name, DType dtype, const Shape& shape);
  void enter_constant(const std::string& name, std::string_view op, int line);

  Builder* builder_;
  Scope* scope_;
  const Variables* first_;
  SavedState* saved_;
  const Model* model_;
  std::vector<std::string> names_;
  std::map<std::string, Shape> shapes_;  // Of the given tensors; known only if there is a checkpoint.
};

// "optimizer.m:w".
std::string slot_name(const std::string& slot, const std::string& parameter);

}  // namespace detcheck
