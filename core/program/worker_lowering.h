#pragma once

#include <set>

#include "core/program/reduce_phase.h"

namespace detcheck {

// Appends one worker's instructions for a step, in two halves. Throws Misfit at a mistake in the model.
class WorkerLowering {
 public:
  // `first` is worker 0's, or null for that worker.
  WorkerLowering(Builder& builder, KernelRules& rules, SavedState& saved, const WorkerLowering* first);
  WorkerLowering(const WorkerLowering&) = delete;
  WorkerLowering& operator=(const WorkerLowering&) = delete;

  void compute_gradients();
  // The parameters that have a gradient. As in PyTorch, the optimizer leaves the others alone.
  const std::vector<std::string>& trained() const { return trained_; }
  Contribution contribution(const std::string& parameter) const;
  void apply_gradients();

 private:
  void survey_nodes();
  void enter(const Node& node, Phase phase);
  void declare_tensors();
  Value gate_named(const std::string& name);
  // Assigns are made only if `gate` holds too.
  void lower_nodes(const std::vector<Node>& nodes, Phase phase, Value gate = {});
  // Returns the target's value afterwards.
  Value assign(const Node& node, Value value, Value gate);
  void probe_results();
  void lower_backward();
  void lower_update();
  void lower_optimizer(const OptimizerSpec& optimizer, Value allowed);

  const Model& model_;
  Builder& builder_;
  KernelRules& rules_;
  Scope scope_;
  Variables variables_;
  ReducePhase reduce_;
  std::map<std::string, const Node*> nodes_;
  std::set<std::string> read_names_;
  std::set<std::string> assigned_in_forward_;
  std::set<std::string> assigned_later_;
  std::vector<std::string> trained_;
  std::map<std::string, std::vector<Value>> indices_;  // See Contribution.
};

}  // namespace detcheck
