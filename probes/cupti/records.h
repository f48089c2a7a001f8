#pragma once

#include <cupti.h>

namespace detcheck {

// The record changes with the toolkit's version.
#if CUDA_VERSION >= 13000
using KernelRecord = CUpti_ActivityKernel10;
#else
using KernelRecord = CUpti_ActivityKernel9;
#endif

// The kinds before it are those that frameworks' profilers use.
constexpr CUpti_ExternalCorrelationKind kOpCorrelation = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2;

}  // namespace detcheck
