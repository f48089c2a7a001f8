#pragma once

#include <map>
#include <string>

#include "core/model/model.h"
#include "core/ops/value.h"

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

}  // namespace detcheck
