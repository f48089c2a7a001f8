#pragma once

#include <memory>
#include <vector>

#include "core/backend/backend.h"

namespace detcheck {

// All that a model's run needs to go on from the start of a step. Tensors never change, so taking one copies
// none.
struct Snapshot {
  int64_t step = 0;
  uint64_t entropy = 0;
  std::vector<Tensor> variables;     // In the order of Program::variables.
  std::shared_ptr<Backend> backend;  // Where they lie.
};

}  // namespace detcheck
