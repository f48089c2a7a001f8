#include <fmt/format.h>

#include <deque>

#include "core/program/switch_points.h"
#include "core/program/worker_lowering.h"

namespace detcheck {
namespace {

// Frees each value after its last use in the step, unless it lasts from step to step.
void mark_last_reads(Program& program) {
  std::vector<bool> needed(program.constants.size());
  for (size_t slot = 0; slot < needed.size(); ++slot) needed[slot] = program.constants[slot].has_storage();
  for (const Instruction& instruction : program.init) {
    if (instruction.output != kNoSlot) needed[instruction.output] = true;
  }
  for (auto instruction = program.step.rbegin(); instruction != program.step.rend(); ++instruction) {
    std::vector<Slot> used = {instruction->output, instruction->gate};
    for (size_t i = 0; i < instruction->inputs.size(); ++i) {
      if (instruction->reads(i)) used.push_back(instruction->inputs[i]);
    }
    for (const Slot slot : used) {
      if (slot == kNoSlot || needed[slot]) continue;
      needed[slot] = true;
      instruction->last_reads.push_back(slot);
    }
  }
}

void lower_workers(Builder& builder, KernelRules& rules, SavedState& saved) {
  const Workers& team = builder.model().workers;
  std::deque<WorkerLowering> workers;
  for (int worker = 0; worker < team.count; ++worker) {
    builder.use_worker(worker);
    workers.emplace_back(builder, rules, saved, worker > 0 ? &workers.front() : nullptr).compute_gradients();
    if (team.are_replicas()) continue;
    workers.back().apply_gradients();
    builder.end_step();
  }
  if (!team.are_replicas()) return;

  for (const std::string& parameter : workers.front().trained()) {
    std::vector<Contribution> contributions;
    contributions.reserve(workers.size());
    for (const WorkerLowering& worker : workers) contributions.push_back(worker.contribution(parameter));
    average_gradients(builder, rules, parameter, contributions);
  }
  for (int worker = 0; worker < team.count; ++worker) {
    builder.use_worker(worker);
    workers[worker].apply_gradients();
  }
  for (int worker = 0; worker < team.count; ++worker) {
    builder.use_worker(worker);
    builder.end_step();
  }
}

}  // namespace

Program lower(const Model& model) {
  Builder builder(model);
  KernelRules rules(model);
  SavedState saved(model);
  try {
    lower_workers(builder, rules, saved);
  } catch (const Misfit& misfit) {
    const Context& context = builder.context();
    throw Error(fmt::format("{}: {}", place_of(model, context.site, context.line), misfit.what()));
  }
  saved.check_all_used();
  rules.check_all_matched();
  if (model.workers.is_async) mark_switch_points(model, builder.program());
  mark_last_reads(builder.program());
  return std::move(builder.program());
}

std::string place_of(const Model& model, const Site& site, int line) {
  const std::string where = location(model.path, line);
  if (site.op == "loss") return fmt::format("{}: `loss`", where);
  return fmt::format("{}: {}node `{}` ({})", where, site.phase == Phase::Backward ? "the gradient of " : "",
                     site.node, site.op);
}

}  // namespace detcheck
