#pragma once

#include "core/report/report.h"
#include "core/tensor/checkpoint.h"
#include "core/tensor/checkpoint_files.h"

namespace detcheck {

// One finding for each way in which the tensors differ. It holds only a stretch of each in memory at a time.
Report diff_checkpoints(const Checkpoint& first, const Checkpoint& second);

// Compares all that two checkpoints hold: their tensors, their metadata, and as bytes their other files. One
// of those that may hold tensors rules out a pass, unless it is the same on both sides.
Report diff_checkpoint_files(CheckpointFiles first, CheckpointFiles second);

}  // namespace detcheck
