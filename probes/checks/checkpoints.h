#pragma once

#include "core/report.h"
#include "core/tensor/checkpoint.h"

namespace detcheck {

// One finding for each way in which the tensors differ, once their shards are joined. It holds only a stretch
// of each tensor in memory at a time.
Report diff_checkpoints(Checkpoint first, Checkpoint second);

}  // namespace detcheck
