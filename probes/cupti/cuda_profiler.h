#pragma once

#include <memory>

#include "core/backend/backend.h"

namespace detcheck {

// Ranges go to NVTX, and launches come from CUPTI. Where CUPTI cannot be had, the records say why.
std::unique_ptr<Profiler> make_cuda_profiler();

}  // namespace detcheck
