#include <detcheck/kernels.h>

#include <array>
#include <filesystem>
#include <thread>

#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

using Floats = std::vector<float>;
using DevicePointer = std::unique_ptr<DetcheckDevice, decltype(&detcheck_close)>;

constexpr const char* kProduct = R"({"inputs": {"a": "float32", "b": "float32"}, "outputs": ["y"],
  "forward": [{"name": "p", "op": "MatMul", "inputs": ["a", "b"]}, {"name": "y", "op": "Add", "inputs": ["p", 1]}]})";

struct Matrix {
  void* data;
  std::array<int64_t, 2> shape;
  std::optional<std::array<int64_t, 2>> strides;
  DLDeviceType place = kDLCPU;

  DLTensor described() {
    return {data, {place, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides ? strides->data() : nullptr, 0};
  }
};

DevicePointer owned(DetcheckDevice* device) { return {device, detcheck_close}; }
DevicePointer cpu() { return owned(detcheck_open_cpu(2, nullptr, nullptr)); }

DevicePointer gpu(const std::string& module) {
  const std::filesystem::path build =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  return owned(detcheck_open_gpu((build / ("detcheck-" + module + ".so")).c_str(), 0, nullptr));
}

DetcheckStatus run(const DevicePointer& device, const char* json, std::vector<Matrix> matrices) {
  DetcheckPlan* plan = detcheck_make_plan(json);
  REQUIRE_MESSAGE(plan != nullptr, std::string(detcheck_last_error()));
  std::vector<DLTensor> tensors;
  tensors.reserve(matrices.size());
  for (Matrix& matrix : matrices) tensors.push_back(matrix.described());
  const DetcheckStatus status = detcheck_run(device.get(), plan, tensors.data());
  detcheck_free_plan(plan);
  return status;
}

}  // namespace

TEST_CASE("operands and results may have any strides") {
  Floats a = {1, 2, 3, 4};
  Floats y(8, -1);
  const Matrix transposed{a.data(), {2, 2}, {{1, 2}}};
  const Matrix upside_down{&a[2], {2, 2}, {{-2, 1}}};
  CHECK(run(cpu(), kProduct, {transposed, upside_down, {y.data(), {2, 2}, {{4, 2}}}}) == DetcheckDone);
  CHECK(y == Floats{7, -1, 11, -1, 11, -1, 17, -1});
}

TEST_CASE("a result may take the place of an operand") {
  for (const int64_t side : {2, 300}) {
    for (const std::string op : {"MatMul", "Mul"}) {
      const std::string plan =
          R"({"inputs": {"a": "float32"}, "outputs": ["y"], "forward": [{"name": "p", "op": ")" + op +
          R"(", "inputs": ["a", "a"]}, {"name": "y", "op": "Sub", "inputs": ["p", "a"]}]})";
      const Tensor a = random_tensor(DType::Float32, {side, side}, 1);
      const Tensor apart = Tensor::uninitialized(a.dtype(), a.shape());
      const Matrix own{a.bytes(), {side, side}};
      CHECK(run(cpu(), plan.c_str(), {own, {apart.bytes(), {side, side}}}) == DetcheckDone);
      CHECK(run(cpu(), plan.c_str(), {own, own}) == DetcheckDone);
      CHECK(same_bits(a, apart));
    }
  }
}

TEST_CASE("a gradient needs no values that its rule does not read") {
  const char* plan = R"({"inputs": {"g": "float32", "a": "float32", "b": "float32"}, "outputs": ["grad:a"],
    "forward": [{"name": "y", "op": "MatMul", "inputs": ["a", "b"]}], "backward": {"of": "y", "gradient": "g"}})";
  Floats g = {1, 10};
  Floats b = {1, 2, 3, 4};
  Floats result(2);
  CHECK(run(cpu(), plan,
            {{g.data(), {1, 2}}, {nullptr, {1, 2}}, {b.data(), {2, 2}}, {result.data(), {1, 2}}}) ==
        DetcheckDone);
  CHECK(result == Floats{21, 43});
  CHECK(
      run(cpu(), plan, {{g.data(), {1, 2}}, {nullptr, {1, 2}}, {nullptr, {2, 2}}, {result.data(), {1, 2}}}) ==
      DetcheckRefused);
}

TEST_CASE("what does not fit is refused, with the reason") {
  Floats a(6);
  const Matrix wide{a.data(), {2, 3}};
  CHECK(run(cpu(), kProduct, {wide, wide, wide}) == DetcheckRefused);
  CHECK(doctest::String(detcheck_last_error()) == doctest::Contains("inner sizes"));
  CHECK(run(cpu(), kProduct, {wide, {a.data(), {3, 2}}, wide}) == DetcheckRefused);
  CHECK(run(cpu(), kProduct, {wide, {a.data(), {3, 2}, {}, kDLCUDA}, {a.data(), {2, 2}}}) == DetcheckRefused);
  for (const char* bad : {"{", "{}", R"({"inputs": {"a": "float33"}, "forward": [], "outputs": []})",
                          R"({"inputs": {}, "forward": [], "outputs": ["y"]})"}) {
    CHECK(detcheck_make_plan(bad) == nullptr);
  }
  CHECK(detcheck_open_cpu(1, "mmx", nullptr) == nullptr);
}

TEST_CASE("borrowed threads do the work, and change no bit") {
  static int loans = 0;
  const auto lend = [](void (*work)(void*), void* data, unsigned /*threads*/, unsigned /*flags*/) {
    ++loans;
    const std::jthread other(work, data);
    work(data);
  };
  const Tensor a = random_tensor(DType::Float32, {300, 300}, 1);
  const std::array results = {Tensor::uninitialized(a.dtype(), a.shape()),
                              Tensor::uninitialized(a.dtype(), a.shape())};
  const Matrix operand{a.bytes(), {300, 300}};
  run(cpu(), kProduct, {operand, operand, {results[0].bytes(), {300, 300}}});
  run(owned(detcheck_open_cpu(2, nullptr, lend)), kProduct,
      {operand, operand, {results[1].bytes(), {300, 300}}});
  CHECK((loans > 0 && same_bits(results[0], results[1])));
}

TEST_CASE("a GPU works in the caller's memory, and gives the CPU's bits") {
  const char* chosen = std::getenv("DETCHECK_TEST_DEVICE");
  const DevicePointer device = gpu(chosen != nullptr ? chosen : "emulated-cuda");
  REQUIRE_MESSAGE(device != nullptr, std::string(detcheck_last_error()));
  Backend& owner = *gpu_backend();
  const Tensor a = random_tensor(DType::Float32, {70, 70}, 1);
  const Tensor expected = Tensor::uninitialized(a.dtype(), a.shape());
  const Tensor uploaded = owner.from_host(a);
  const Tensor result = owner.allocate(a.dtype(), a.shape());
  const Tensor fetched = Tensor::uninitialized(a.dtype(), a.shape());
  owner.finish();
  const Matrix on_host{a.bytes(), {70, 70}};
  Matrix on_card{result.bytes(), {70, 70}, {}, kDLCUDA};
  run(cpu(), kProduct, {{a.bytes(), {70, 70}, {{1, 70}}}, on_host, {expected.bytes(), {70, 70}}});
  CHECK(run(device, kProduct, {{uploaded.bytes(), {70, 70}, {{1, 70}}, kDLCUDA}, on_host, on_card}) ==
        DetcheckDone);
  const char* copy = R"({"inputs": {"x": "float32"}, "forward": [], "outputs": ["x"]})";
  run(device, copy, {on_card, {fetched.bytes(), {70, 70}}});
  CHECK(same_bits(fetched, expected));

  const DLTensor drawn = on_card.described();
  Matrix drawn_on_host{expected.bytes(), {70, 70}};
  const DLTensor wanted = drawn_on_host.described();
  CHECK(detcheck_draw_normal(device.get(), 1, 2, 7, &drawn) == DetcheckDone);
  CHECK(detcheck_draw_normal(cpu().get(), 1, 2, 7, &wanted) == DetcheckDone);
  run(device, copy, {on_card, {fetched.bytes(), {70, 70}}});
  CHECK(same_bits(fetched, expected));
}

TEST_CASE("a GPU that fails the self-test is refused") {
  CHECK(gpu("faulty") == nullptr);
  CHECK(doctest::String(detcheck_last_error()) == doctest::Contains("fail the self-test: softmax"));
}

}  // namespace detcheck
