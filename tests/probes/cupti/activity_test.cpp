#include "probes/cupti/activity.h"

#include <doctest/doctest.h>

#include <cstring>

#include "probes/cupti/cuda_profiler.h"

namespace detcheck {
namespace {

class Buffer {
 public:
  Buffer& kernel(uint32_t correlation, const char* name, int32_t blocks) {
    KernelRecord record = {};
    record.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    record.correlationId = correlation;
    record.name = name;
    record.gridX = blocks;
    record.gridY = 2;
    record.gridZ = 3;
    record.blockX = 128;
    record.blockY = 4;
    record.blockZ = 1;
    record.streamId = 7;
    record.start = 1'000'000;
    record.end = 1'002'500;
    return add(record);
  }

  Buffer& link(uint32_t correlation, uint64_t tag, CUpti_ExternalCorrelationKind kind = kOpCorrelation) {
    return add(
        CUpti_ActivityExternalCorrelation{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, kind, tag, correlation});
  }

  Buffer& call() { return add(CUpti_ActivityAPI{.kind = CUPTI_ACTIVITY_KIND_RUNTIME}); }

  std::span<uint8_t> bytes() { return {reinterpret_cast<uint8_t*>(words_.data()), words_.size() * 8}; }

 private:
  template <class Record>
  Buffer& add(const Record& record) {
    const size_t end = words_.size();
    words_.resize(end + (sizeof record + 7) / 8);
    std::memcpy(&words_[end], &record, sizeof record);
    return *this;
  }

  std::vector<uint64_t> words_;
};

TEST_CASE("kernels join their ops across buffers, in the order of launch") {
  ActivityLog log;
  log.read(Buffer().kernel(12, "ampere_sgemm_128x64_nn", 5).call().link(11, 1).bytes());
  log.read(Buffer().link(12, 2).kernel(11, "_ZN2at5scaleIfEEvPT_", 9).bytes());
  const Profiler::Records records = log.take();
  CHECK(records.gap == "");
  REQUIRE(records.launches.size() == 2);
  const auto& [tag, launch] = records.launches[0];
  CHECK(tag == 1);
  CHECK(launch.name == "void at::scale<float>(float*)");
  CHECK(launch.grid == std::array<int64_t, 3>{9, 2, 3});
  CHECK(launch.block == std::array<int64_t, 3>{128, 4, 1});
  CHECK(launch.stream == 7);
  CHECK(launch.microseconds == 2.5);
  CHECK(records.launches[1].first == 2);
  CHECK(records.launches[1].second.name == "ampere_sgemm_128x64_nn");
  CHECK(log.take().launches.empty());
}

TEST_CASE("a kernel outside any op, or in another profiler's range, is left out") {
  ActivityLog log;
  log.read(Buffer()
               .kernel(1, "a", 1)
               .link(2, 5, CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0)
               .kernel(2, "b", 1)
               .bytes());
  CHECK(log.take().launches.empty());
}

TEST_CASE("dropped records are told") {
  ActivityLog log;
  log.note_dropped(3);
  CHECK(log.take().gap == "CUPTI dropped 3 records");
}

TEST_CASE("a profiler that cannot have CUPTI says why") {
  // With a driver this takes the one place; without, CUPTI refuses everyone.
  CUpti_SubscriberHandle other = nullptr;
  const bool has_driver = cuptiSubscribe(
                              &other, [](void*, auto, auto, const void*) {}, nullptr) == CUPTI_SUCCESS;
  const std::unique_ptr<Profiler> profiler = make_cuda_profiler();
  profiler->begin_op("node", 1);
  profiler->end_op();
  CHECK(profiler->collect().gap.starts_with(has_driver ? "another profiler holds CUPTI" : "CUPTI answered"));
}

}  // namespace
}  // namespace detcheck
