#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace detcheck {

// An asynchronous worker stops short of a node, and another goes on.
struct Switch {
  int worker = 0;
  int64_t step = 0;
  std::string before;
  int to = 0;
};

// Between switches, a worker ends its step, and then the one that has made the fewest goes on.
// Several switches at one place are taken one after another, and so keep a worker waiting.
using Schedule = std::vector<Switch>;

// A node that reads or writes a tensor which the workers share.
struct SwitchPoint {
  std::string name;
  bool reads_back = false;  // It reads what its worker has assigned earlier in the step.
  bool is_gated = false;    // That assignment is not made in every step.
};

// The choices that a schedule has.
struct Interleaving {
  int workers = 0;
  int64_t steps = 0;
  uint64_t seed = 0;
  std::vector<SwitchPoint> points;
  std::optional<Schedule> fixed;  // If the model gives the schedule itself.
};

}  // namespace detcheck
