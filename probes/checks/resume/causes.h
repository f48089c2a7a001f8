#pragma once

#include "probes/checks/resume/history.h"

namespace detcheck {

struct Judgement {
  std::vector<Finding> findings;  // One for each kind of cause, all at one step.
  bool is_direct = false;         // It does not rest on the program repeating.
  bool may_be_generator = false;  // No tensor was lost, and other draws could explain the cause.
};

// The two runs, for those that can be reread op by op, and the stream of the uninterrupted one.
struct ResumedRuns {
  const Run* whole = nullptr;
  const Run* resumed = nullptr;
  int whole_stream = 0;
};

// Why a resumed stream goes another way, if it does.
Judgement judge(const Alignment& pair, const ResumedRuns& runs, bool is_probed_at_update);

}  // namespace detcheck
