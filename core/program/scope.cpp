#include "core/program/scope.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/ops/op.h"

namespace detcheck {

const Binding& Scope::find(const std::string& name) const {
  if (const auto found = bindings_.find(name); found != bindings_.end()) return found->second;
  for (const auto* nodes : {&model_->forward, &model_->gradients, &model_->update}) {
    for (const Node& node : *nodes) {
      if (std::ranges::count(node.outputs, name) == 0) continue;
      throw Misfit(fmt::format("`{}` is not computed until {}; nodes run in their order", name,
                               location(model_->path, node.line)));
    }
  }
  for (const TensorSpec& parameter : model_->parameters) {
    if (name == "grad:" + parameter.name) {
      throw Misfit(fmt::format("`{}` can be read only in `gradients` and `update`", name));
    }
  }
  std::vector<std::string> names;
  names.reserve(bindings_.size());
  for (const auto& [known, binding] : bindings_) names.push_back(known);
  throw Misfit(fmt::format("unknown name `{}`{}", name, suggest_nearest(name, names)));
}

}  // namespace detcheck
