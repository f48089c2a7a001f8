#include "core/program/switch_points.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/text.h"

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

}  // namespace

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

}  // namespace detcheck
