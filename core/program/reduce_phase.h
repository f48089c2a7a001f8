#pragma once

#include "core/program/builder.h"
#include "core/program/node_rules.h"
#include "core/program/variables.h"

namespace detcheck {

// One synchronous worker's side of a parameter.
struct Contribution {
  Value parameter;
  Value gradient;
  std::vector<Value> indices;  // If the gradient is zero outside the rows that these name.
};

// The indices of the Gathers of whole rows that `gradient` comes from; none if it comes from anything else.
std::vector<Value> indices_behind(Builder& builder, Value gradient);

// Sets each worker's gradient to the mean of them all.
void average_gradients(Builder& builder, KernelRules& rules, const std::string& parameter,
                       const std::vector<Contribution>& workers);

// What happens to gradients between the backward pass and the update, as PyTorch's GradScaler and
// clip_grad_norm_ do it.
class ReducePhase {
 public:
  ReducePhase(Builder& builder, Scope& scope, KernelRules& rules)
      : builder_(&builder), scope_(&scope), rules_(&rules), model_(&builder.model()) {}

  // The loss scale and the accumulators.
  void declare(Variables& variables);
  // The backward pass starts from this.
  Value seed_for(Value loss);
  void unscale(const std::vector<std::string>& parameters);
  // Accumulates, checks for overflow and clips. Returns whether the update is to run; nothing for always.
  Value finish(const std::vector<std::string>& parameters);
  // After the update.
  void adjust_scale();

 private:
  Value gradient_of(const std::string& parameter) const { return scope_->find("grad:" + parameter).value; }
  void enter(const std::string& parameter, std::string_view op, int line, Value gate = {});
  Value all_finite(const std::vector<std::string>& parameters);
  void accumulate(const std::vector<std::string>& parameters);
  void clip(const std::vector<std::string>& parameters, Value gate);

  Builder* builder_;
  Scope* scope_;
  KernelRules* rules_;
  const Model* model_;
  Value scale_;
  Value used_scale_;  // In this step.
  Value good_steps_;  // Updates since the dynamic scale last changed.
  Value overflowed_;  // In a step that has been accumulated.
  Value is_last_;     // Of the steps that are accumulated.
  Value finite_;
};

}  // namespace detcheck
