// The ops that only workers use. No node of the op table lowers to them.

#include <set>

#include "core/ops/op.h"
#include "tests/kernels/backends.h"

namespace detcheck {
namespace {

Tensor run(std::string_view name, const std::vector<Tensor>& operands, Backend& backend,
           KernelChoice kernel = kReference) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(operands.size());
  for (const Tensor& operand : operands) pointers.push_back(&operand);
  const Attributes none;
  return evaluate(*find_op(name), {AttributeReader(none), pointers, backend, kernel}, operands[0].dtype());
}

std::vector<Tensor> five_gradients() {
  std::vector<Tensor> gradients;
  for (uint64_t worker = 0; worker < 5; ++worker)
    gradients.push_back(random_tensor(DType::Float32, {7, 33}, worker));
  return gradients;
}

Tensor table() { return {DType::Float32, {6, 2}, nullptr}; }

TEST_CASE("the reference sum of workers is a fixed tree on every device") {
  const std::vector<Tensor> gradients = five_gradients();
  const Tensor expected = Tensor::uninitialized(DType::Float32, {7, 33});
  for (int64_t at = 0; at < expected.size(); ++at) {
    const auto of = [&](int worker) { return gradients[worker].data<float>()[at]; };
    expected.data<float>()[at] = ((of(0) + of(1)) + (of(2) + of(3))) + of(4);
  }
  check_on_all_backends(expected, [&](Backend& backend) { return run("SumOfWorkers", gradients, backend); });
}

TEST_CASE("the native sum of workers depends on their order, by rounding alone") {
  const std::vector<Tensor> gradients = five_gradients();
  for (const auto& backend : all_backends()) {
    const Tensor reference = run("SumOfWorkers", gradients, *backend);
    std::set<uint64_t> results;
    for (uint64_t order = 0; order < 4; ++order) {
      const Tensor sum = run("SumOfWorkers", gradients, *backend, {KernelFamily::Native, order});
      results.insert(backend->digest(sum).fingerprint);
      for (int64_t at = 0; at < sum.size(); ++at) REQUIRE(std::abs(sum.at(at) - reference.at(at)) < 1e-4);
    }
    CHECK(results.size() > 1);
  }
}

TEST_CASE("each touched row is listed once, in order") {
  check_on_all_backends(Tensor::from_integers({3}, Shape{0, 2, 5}), [](Backend& backend) {
    return run("TouchedRows", {Tensor::from_integers({5}, Shape{5, 2, -1, 0, 2}), table()}, backend);
  });
}

TEST_CASE("what a worker sends is validated") {
  Backend& backend = *cpu_backends().front();
  const Tensor rows = random_tensor(DType::Float32, {2, 2}, 0);
  const auto receive = [&](const Shape& indices) {
    return run("ReceivedRows", {rows, Tensor::from_integers({std::ssize(indices)}, indices), table()},
               backend);
  };
  CHECK(same_bits(receive({0, 5}), rows));
  for (const Shape& bad : {Shape{0, 6}, Shape{-1, 2}, Shape{0, 1, 2}})
    CHECK_THROWS_AS(receive(bad), InvalidValue);
  CHECK_THROWS_AS(run("SumOfWorkers", {rows, rows.reshaped({4})}, backend), InvalidValue);
}

}  // namespace
}  // namespace detcheck
