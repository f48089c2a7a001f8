// A device whose softmax is wrong.

#include "kernels/common/module.h"

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/staged_backend.h"

namespace {

struct Faulty : detcheck::StagedBackend {
  using StagedBackend::StagedBackend;
  detcheck::Tensor softmax(const detcheck::Tensor& tensor, bool /*logarithm*/) override {
    return StagedBackend::softmax(tensor, true);
  }
};

}  // namespace

detcheck::Backend* detcheck_open_device(int /*ordinal*/) {
  return new Faulty(detcheck::make_cpu_backend(1, detcheck::available_isas().front()));
}
