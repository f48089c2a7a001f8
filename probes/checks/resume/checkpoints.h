#pragma once

#include "core/report/report.h"
#include "core/tensor/checkpoint.h"

namespace detcheck {

// One finding for each way in which the tensors differ. It holds only a stretch of each in memory at a time.
Report diff_checkpoints(const Checkpoint& first, const Checkpoint& second);

}  // namespace detcheck
