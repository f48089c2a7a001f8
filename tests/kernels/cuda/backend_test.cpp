#include <cuda_runtime.h>

#include "core/engine/executor.h"
#include "core/model/document.h"
#include "kernels/digest/host_digest.h"
#include "tests/emulator/runtime.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

constexpr const char* kModel = R"({
  "steps": 4,
  "inputs": {"x": {"shape": [40, 8], "normal": [0, 1]}},
  "parameters": {"w": {"shape": [8, 8], "normal": [0, 1]}},
  "state": {"rows": {"values": [3, 1, 3, 0, 39], "dtype": "int64"}},
  "forward": [
    {"name": "product", "op": "MatMul", "inputs": ["x", "w"]},
    {"name": "picked", "op": "Gather", "inputs": ["product", "rows"]},
    {"name": "soft", "op": "Tanh", "inputs": ["picked"]},
    {"name": "loss", "op": "ReduceMean", "inputs": ["soft"]}
  ],
  "loss": "loss",
  "optimizer": {"type": "Adam"}
})";

std::unique_ptr<Run> run_on(std::shared_ptr<Backend> backend, const RunSettings& settings) {
  return execute(std::make_shared<LoweredModel>(ModelDocument::parse(kModel, "model.json").to_model()),
                 settings, {std::move(backend), KernelFamily::Reference});
}

TEST_CASE("a GPU's events equal the CPU's, whether or not they are inspected") {
  for (const bool inspect : {false, true}) {
    const RunSettings settings{.probes = ProbeLevel::Ops, .inspect = inspect};
    const std::unique_ptr<Run> cpu = run_on(make_cpu_backend(1, "scalar"), settings);
    const std::unique_ptr<Run> gpu = run_on(emulator::make_backend(), settings);
    int events = 0;
    for (const Event* expected = nullptr; (expected = cpu->next()) != nullptr; ++events) {
      const Event* event = gpu->next();
      REQUIRE(event != nullptr);
      REQUIRE(event->what.index() == expected->what.index());
      if (const auto* probe = event->as<Probe>()) {
        CHECK(probe->value == expected->as<Probe>()->value);
        CHECK(probe->tensor.digest == expected->as<Probe>()->tensor.digest);
        CHECK(same_bits(gpu->inspector()->operand(0), cpu->inspector()->operand(0)));
      } else if (const Op* op = event->op()) {
        CHECK(op->site == expected->op()->site);
        CHECK(
            std::ranges::equal(op->reads, expected->op()->reads, {}, &TensorUse::digest, &TensorUse::digest));
        CHECK(std::ranges::equal(op->writes, expected->op()->writes, {}, &TensorUse::digest,
                                 &TensorUse::digest));
        CHECK((gpu->inspector() != nullptr) == inspect);
      }
    }
    CHECK(gpu->next() == nullptr);
    CHECK(events > 100);
  }
}

TEST_CASE("with every op probed, a step waits for the card once for its fingerprints and once for its loss") {
  const std::unique_ptr<Run> run = run_on(emulator::make_backend(), {.probes = ProbeLevel::Ops});
  const int64_t before = emulator::synchronizations();
  while (run->next() != nullptr) {
  }
  constexpr int kSteps = 4;
  CHECK(emulator::synchronizations() - before == 2 * kSteps + 1);
}

TEST_CASE("a run gives all its memory back") {
  const size_t before = emulator::bytes_in_use();
  {
    const std::unique_ptr<Run> run = run_on(emulator::make_backend(), {});
    run->next();
    CHECK(emulator::bytes_in_use() > before);
  }
  CHECK(emulator::bytes_in_use() == before);
}

TEST_CASE("more digests than one page holds come back in order") {
  const std::unique_ptr<Backend> gpu = emulator::make_backend();
  std::vector<std::shared_ptr<const Digest>> digests(5000);
  for (int64_t i = 0; i < 5000; ++i)
    digests[i] = gpu->digest_later(gpu->from_host(Tensor::from_integers({}, {&i, 1})));
  gpu->finish();
  for (int64_t i = 0; i < 5000; i += 63) CHECK(*digests[i] == digest_elements(&i, DType::Int64, 1));
}

TEST_CASE("atomics flush denormals, and a seeded order does too, so that only the order differs") {
  StagedBackend gpu(emulator::make_backend());
  const Scatter scatter{Tensor(DType::Float32, {1, 1, 1}, nullptr),
                        Tensor::from_doubles(DType::Float32, {1, 1, 1}, std::array{0x1p-140}),
                        Tensor::from_integers({1}, Shape{0})};
  CHECK(gpu.scatter(scatter, kReference).at(0) == 0x1p-140);
  CHECK(gpu.scatter(scatter, kNative).at(0) == 0);
  CHECK(gpu.scatter(scatter, {KernelFamily::Native, 1}).at(0) == 0);
}

TEST_CASE("a full card and a missing one are clear errors") {
  CHECK_THROWS_WITH_AS(emulator::make_backend()->allocate(DType::Float32, {1 << 20, 1 << 20}),
                       doctest::Contains("out of memory: a float32 tensor of shape [1048576,1048576]"),
                       Error);
  CHECK_THROWS_WITH_AS(emulator::make_backend(1), doctest::Contains("there is no GPU 1"), Error);
}

}  // namespace
}  // namespace detcheck
