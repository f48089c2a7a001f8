#include <cupti.h>
#include <doctest/doctest.h>

#include <cstddef>

#include "probes/python/native/cupti_abi.h"

namespace detcheck::cupti {
namespace {

template <class Parameters>
void check_shape_in(size_t start) {
  CHECK(offsetof(Parameters, gridDimX) == start + offsetof(LaunchShape, sizes));
  CHECK(offsetof(Parameters, blockDimZ) == start + offsetof(LaunchShape, sizes) + 5 * sizeof(unsigned));
  CHECK(offsetof(Parameters, hStream) == start + offsetof(LaunchShape, stream));
}

TEST_CASE("the live probe's own declarations agree with the toolkit's") {
  CHECK(kDriverDomain == CUPTI_CB_DOMAIN_DRIVER_API);
  CHECK(kOnEntry == CUPTI_API_ENTER);
  CHECK(kPlainLaunches == std::array<uint32_t, 4>{CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
                                                  CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
                                                  CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel,
                                                  CUPTI_DRIVER_TRACE_CBID_cuLaunchCooperativeKernel_ptsz});
  CHECK(kConfiguredLaunches == std::array<uint32_t, 2>{CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
                                                       CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz});
  CHECK(offsetof(CUpti_CallbackData, callbackSite) == offsetof(Call, site));
  CHECK(offsetof(CUpti_CallbackData, functionParams) == offsetof(Call, parameters));
  CHECK(offsetof(CUpti_CallbackData, symbolName) == offsetof(Call, kernel));
  CHECK(offsetof(cuLaunchKernelEx_params, config) == offsetof(ConfiguredLaunch, shape));
  check_shape_in<cuLaunchKernel_params>(offsetof(PlainLaunch, shape));
  check_shape_in<cuLaunchCooperativeKernel_params>(offsetof(PlainLaunch, shape));
  check_shape_in<CUlaunchConfig>(0);
}

}  // namespace
}  // namespace detcheck::cupti
