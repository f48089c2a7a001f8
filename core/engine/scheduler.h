#pragma once

#include <map>
#include <tuple>

#include "core/program/program.h"

namespace detcheck {

// Says which instruction of a program's step comes next. Synchronous workers go through one list together;
// asynchronous ones each go through their own part of it, and take turns as the schedule says.
class Scheduler {
 public:
  Scheduler(const Program& program, bool is_async, const Schedule& schedule, int64_t first_step,
            int64_t end_step);

  // Null at the end.
  const Instruction* next();
  // Of the latest instruction.
  int64_t step() const { return step_; }
  // Whether every worker is about to begin the same step.
  bool is_between_steps() const;

 private:
  struct Lane {
    size_t begin = 0;
    size_t end = 0;
    size_t position = 0;
    int64_t step = 0;
  };

  const std::vector<Instruction>* instructions_;
  std::multimap<std::tuple<int, int64_t, std::string>, int> switches_;  // Those still to come.
  std::vector<Lane> lanes_;
  size_t current_ = 0;
  int64_t step_;
  int64_t end_step_;
};

}  // namespace detcheck
