#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <set>

#include "core/base/text.h"
#include "core/program/program.h"
#include "core/program/worker_lowering.h"

namespace detcheck {
namespace {

bool is_same_node(const Instruction& a, const Instruction& b) {
  return a.worker == b.worker && a.site->node == b.site->node && a.site->phase == b.site->phase;
}

bool reads_any(const Instruction& instruction, const std::set<Slot>& slots) {
  if (instruction.kind == Instruction::Kind::Probe) return false;
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    if (instruction.reads(i) && slots.contains(instruction.inputs[i])) return true;
  }
  return slots.contains(instruction.gate);
}

void check_schedule(const Model& model, const std::vector<SwitchPoint>& points) {
  std::vector<std::string> names(points.size());
  std::ranges::transform(points, names.begin(), &SwitchPoint::name);
  for (const Switch& one : model.workers.schedule.value_or(Schedule())) {
    if (std::ranges::count(names, one.before) > 0) continue;
    throw Error(fmt::format(
        "{}: workers: `schedule` names `{}`, which is no node that uses a shared tensor{}",
        location(model.path, model.workers.line), one.before, suggest_nearest(one.before, names)));
  }
}

// Marks where an asynchronous worker may be stopped: before each node that reads or writes a shared tensor. A
// node is atomic, and so is one parameter's update. Throws Error if the model's schedule names another place.
void mark_switch_points(const Model& model, Program& program) {
  std::set<Slot> shared;
  for (const Variable& variable : program.variables) {
    if (variable.is_shared) shared.insert(variable.slot);
  }
  std::set<Slot> assigned;
  std::set<Slot> gated;
  for (auto first = program.step.begin(), end = first; first != program.step.end(); first = end) {
    end = std::find_if_not(first, program.step.end(),
                           [&](const auto& next) { return is_same_node(*first, next); });
    const auto uses_shared = [&](const Instruction& one) {
      return reads_any(one, shared) || shared.contains(one.output);
    };
    if (std::none_of(first, end, uses_shared)) continue;
    first->switch_point = first->site->node + (first->site->phase == Phase::Backward ? ":backward" : "");
    if (first->worker > 0) continue;
    const auto reads = [&](const std::set<Slot>& slots) {
      return std::any_of(first, end, [&](const Instruction& one) { return reads_any(one, slots); });
    };
    program.switch_points.push_back({first->switch_point, reads(assigned), reads(gated)});
    for (auto one = first; one != end; ++one) {
      if (one->site->op != "Assign" || !shared.contains(one->output)) continue;
      assigned.insert(one->output);
      if (one->gate != kNoSlot) gated.insert(one->output);
    }
  }
  check_schedule(model, program.switch_points);
}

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
