#include "core/engine/scheduler.h"

#include <algorithm>

namespace detcheck {

Scheduler::Scheduler(const Program& program, bool is_async, const Schedule& schedule, int64_t first_step,
                     int64_t end_step)
    : instructions_(&program.step), step_(first_step), end_step_(end_step) {
  for (const Switch& one : schedule) switches_.emplace(std::tuple{one.worker, one.step, one.before}, one.to);
  for (size_t at = 0; at < program.step.size(); ++at) {
    if (at == 0 || (is_async && program.step[at].worker != program.step[at - 1].worker)) {
      lanes_.push_back({at, at, at, first_step});
    }
    ++lanes_.back().end;
  }
}

const Instruction* Scheduler::next() {
  while (lanes_[current_].step < end_step_) {
    Lane& lane = lanes_[current_];
    const Instruction& instruction = (*instructions_)[lane.position];
    if (!instruction.switch_point.empty()) {
      const std::tuple place{instruction.worker, lane.step, instruction.switch_point};
      if (const auto due = switches_.lower_bound(place); due != switches_.end() && due->first == place) {
        if (lanes_[due->second].step < end_step_) current_ = due->second;
        switches_.erase(due);
        continue;
      }
    }
    step_ = lane.step;
    if (++lane.position == lane.end) {
      lane.position = lane.begin;
      ++lane.step;
      current_ = std::ranges::min_element(lanes_, {}, &Lane::step) - lanes_.begin();
    }
    return &instruction;
  }
  return nullptr;
}

bool Scheduler::is_between_steps() const {
  return std::ranges::all_of(
      lanes_, [&](const Lane& lane) { return lane.position == lane.begin && lane.step == lanes_[0].step; });
}

}  // namespace detcheck
