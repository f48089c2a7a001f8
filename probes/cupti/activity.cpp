#include "probes/cupti/activity.h"

#include "core/base/demangle.h"
#include "core/base/text.h"

namespace detcheck {
namespace {

KernelLaunch launch_of(const KernelRecord& kernel) {
  return {
      .name = kernel.name != nullptr ? demangled(kernel.name) : "",
      .grid = {kernel.gridX, kernel.gridY, kernel.gridZ},
      .block = {kernel.blockX, kernel.blockY, kernel.blockZ},
      .stream = kernel.streamId,
      .microseconds = kernel.end > kernel.start ? static_cast<double>(kernel.end - kernel.start) / 1000 : 0};
}

}  // namespace

void ActivityLog::read(std::span<uint8_t> buffer) {
  if (buffer.empty()) return;
  CUpti_Activity* record = nullptr;
  CUptiResult status = CUPTI_SUCCESS;
  while ((status = cuptiActivityGetNextRecord(buffer.data(), buffer.size(), &record)) == CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const KernelRecord*>(record);
      kernels_.emplace(uint32_t{kernel.correlationId}, launch_of(kernel));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
      const auto& link = *reinterpret_cast<const CUpti_ActivityExternalCorrelation*>(record);
      if (link.externalKind == kOpCorrelation) tags_[uint32_t{link.correlationId}] = link.externalId;
    }
  }
  unreadable_ = unreadable_ || status != CUPTI_ERROR_MAX_LIMIT_REACHED;
}

Profiler::Records ActivityLog::take() {
  Profiler::Records records;
  for (auto& [correlation, launch] : kernels_) {
    const auto tag = tags_.find(correlation);
    if (tag != tags_.end()) records.launches.emplace_back(tag->second, std::move(launch));
  }
  if (unreadable_) records.gap = "CUPTI gave records that this build cannot read";
  if (dropped_ > 0) records.gap = "CUPTI dropped " + counted(static_cast<int64_t>(dropped_), "record");
  *this = {};
  return records;
}

}  // namespace detcheck
