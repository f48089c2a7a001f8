#include "core/engine/selftest.h"

#include "core/engine/selftest_fingerprints.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

TEST_CASE("the selftest has a stored fingerprint for each kernel, and names one that rounds otherwise") {
  // Its native sums follow another order.
  class WrongSums : public StagedBackend {
    using StagedBackend::StagedBackend;
    Tensor reduce(Combine combine, const Tensor& tensor, const KernelChoice& /*kernel*/) override {
      return StagedBackend::reduce(combine, tensor, kNative);
    }
  };
  WrongSums backend(make_cpu_backend(1, available_isas().front()));
  const std::vector<SelftestResult> results = selftest(backend);
  CHECK(results.size() == kStoredFingerprints.size());
  for (const SelftestResult& result : results) {
    INFO(result.kernel);
    CHECK(result.passed() == (result.kernel != "reduce Add"));
  }
}

}  // namespace
}  // namespace detcheck
