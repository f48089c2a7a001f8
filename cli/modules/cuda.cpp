#include "kernels/common/module.h"
#include "kernels/cuda/cuda_backend.h"
#include "probes/cupti/cuda_profiler.h"

detcheck::Backend* detcheck_open_device(int ordinal) {
  return detcheck::make_cuda_backend(ordinal == 0 ? "cuda" : "cuda:" + std::to_string(ordinal), ordinal,
                                     detcheck::make_cuda_profiler)
      .release();
}
