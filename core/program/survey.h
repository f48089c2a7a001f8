#pragma once

#include <set>

#include "core/ops/op.h"

namespace detcheck {

// What can change the bits of an op and of its gradient, found by lowering it with every input given,
// in each of its modes.
struct OpSurvey {
  std::set<Freedom> forward;
  std::set<Freedom> backward;
  bool has_gradient = false;
};

OpSurvey survey(const OpDef& op);

}  // namespace detcheck
