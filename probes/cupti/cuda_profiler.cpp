#include "probes/cupti/cuda_profiler.h"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <mutex>

#include "probes/cupti/activity.h"

namespace detcheck {
namespace {

constexpr size_t kBufferBytes = 4 << 20;

// Plain KERNEL records would make kernels run one at a time, which hides races. Without the RUNTIME and
// DRIVER ones, no correlation records come.
constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                               CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, CUPTI_ACTIVITY_KIND_RUNTIME,
                               CUPTI_ACTIVITY_KIND_DRIVER};

// CUPTI serves one subscriber in a process, from a thread of its own that may outlive static objects.
struct Subscription {
  std::mutex mutex;
  ActivityLog log;
  bool recording = false;
  std::string refusal;
};

Subscription& subscription();

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *bytes = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;
}

void CUPTIAPI read_buffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t /*bytes*/,
                          size_t used) {
  size_t dropped = 0;
  cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  const std::lock_guard lock(subscription().mutex);
  subscription().log.read({buffer, used});
  subscription().log.note_dropped(dropped);
  std::free(buffer);
}

void CUPTIAPI ignore_callback(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
                              const void* /*data*/) {}

std::string refusal_of(CUptiResult status) {
  if (status == CUPTI_SUCCESS) return "";
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) return "another profiler holds CUPTI";
  const char* name = nullptr;
  cuptiGetResultString(status, &name);
  return "CUPTI answered " + (name != nullptr ? name : std::to_string(status));
}

Subscription& subscription() {
  static Subscription& only = *[] {
    auto* made = new Subscription;
    // Activity calls would take the buffers of a profiler that is attached; subscribing finds out first.
    CUpti_SubscriberHandle subscriber = nullptr;
    CUptiResult status = cuptiSubscribe(&subscriber, ignore_callback, nullptr);
    if (status == CUPTI_SUCCESS) status = cuptiActivityRegisterCallbacks(lend_buffer, read_buffer);
    made->refusal = refusal_of(status);
    return made;
  }();
  return only;
}

// Recording slows every call to CUDA, so it is on only from a tagged op to the next collection.
void set_recording(bool wanted) {
  Subscription& shared = subscription();
  if (!shared.refusal.empty() || std::exchange(shared.recording, wanted) == wanted) return;
  for (const CUpti_ActivityKind kind : kKinds) {
    const CUptiResult status = wanted ? cuptiActivityEnable(kind) : cuptiActivityDisable(kind);
    if (status != CUPTI_SUCCESS) shared.refusal = refusal_of(status);
  }
}

class CudaProfiler final : public Profiler {
 public:
  uint64_t begin_range(const std::string& name) override { return nvtxRangeStartA(name.c_str()); }
  void end_range(uint64_t range) override { nvtxRangeEnd(range); }

  void begin_op(const std::string& name, uint64_t tag) override {
    nvtxRangePushA(name.c_str());
    if (tag == 0) return;
    set_recording(true);
    tagged_ = subscription().refusal.empty() &&
              cuptiActivityPushExternalCorrelationId(kOpCorrelation, tag) == CUPTI_SUCCESS;
  }

  void end_op() override {
    uint64_t tag = 0;
    if (std::exchange(tagged_, false)) cuptiActivityPopExternalCorrelationId(kOpCorrelation, &tag);
    nvtxRangePop();
  }

  Records collect() override {
    Subscription& shared = subscription();
    if (!shared.refusal.empty()) return {.gap = shared.refusal};
    const std::string unflushed = refusal_of(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    set_recording(false);
    const std::lock_guard lock(shared.mutex);
    Records records = shared.log.take();
    if (!unflushed.empty()) records.gap = unflushed;
    return records;
  }

 private:
  bool tagged_ = false;
};

}  // namespace

std::unique_ptr<Profiler> make_cuda_profiler() { return std::make_unique<CudaProfiler>(); }

}  // namespace detcheck
