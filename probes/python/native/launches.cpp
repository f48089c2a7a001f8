// Lists the kernels that one op launches, through the CUPTI that the framework has loaded. CUPTI calls back
// on the launching thread, and nothing here waits for the GPU.

#include <algorithm>
#include <string>

#include "probes/python/native/cupti_abi.h"

namespace {

namespace cupti = detcheck::cupti;

thread_local bool is_in_op = false;
thread_local std::string launches;

void note_launch(void* /*user*/, int /*domain*/, uint32_t id, const void* data) {
  const auto& call = *static_cast<const cupti::Call*>(data);
  if (!is_in_op || call.site != cupti::kOnEntry) return;
  const cupti::LaunchShape& shape =
      std::ranges::count(cupti::kPlainLaunches, id) > 0
          ? static_cast<const cupti::PlainLaunch*>(call.parameters)->shape
          : *static_cast<const cupti::ConfiguredLaunch*>(call.parameters)->shape;
  launches += std::to_string(reinterpret_cast<intptr_t>(shape.stream));
  for (const unsigned size : shape.sizes) launches.append(" ").append(std::to_string(size));
  launches.append(" ").append(call.kernel != nullptr ? call.kernel : "").append("\n");
}

}  // namespace

extern "C" {

// Returns CUPTI's status.
[[gnu::visibility("default")]] int detcheck_watch_launches(cupti::Subscribe subscribe, cupti::Enable enable) {
  void* subscriber = nullptr;
  int status = subscribe(&subscriber, note_launch, nullptr);
  const auto watch = [&](uint32_t id) {
    if (status == 0) status = enable(1, subscriber, cupti::kDriverDomain, id);
  };
  std::ranges::for_each(cupti::kPlainLaunches, watch);
  std::ranges::for_each(cupti::kConfiguredLaunches, watch);
  return status;
}

[[gnu::visibility("default")]] void detcheck_begin_op() {
  launches.clear();
  is_in_op = true;
}

// A line for each launch: its stream, its six sizes, and its kernel's name.
[[gnu::visibility("default")]] const char* detcheck_end_op() {
  is_in_op = false;
  return launches.c_str();
}

}  // extern "C"
