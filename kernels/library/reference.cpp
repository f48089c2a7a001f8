#include "kernels/library/include/detcheck/reference.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/engine/plan.h"
#include "core/math/order.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/digest/host_digest.h"
#include "kernels/library/views.h"

namespace detcheck::reference {
namespace {

// By Type.
constexpr std::array kDTypes = {DType::Float32, DType::Float64, DType::Float16, DType::BFloat16,
                                DType::Int32,   DType::Int64,   DType::Bool};

DType checked_dtype(const Array& array) {
  const DType dtype = kDTypes.at(static_cast<size_t>(array.type));
  const size_t width = size_of(dtype);
  if (array.bytes.size() % width != 0 ||
      std::cmp_not_equal(array.bytes.size() / width, element_count(array.shape))) {
    throw Error(fmt::format("{} bytes are no {} tensor of shape {}", array.bytes.size(), name_of(dtype),
                            to_string(array.shape)));
  }
  if (dtype == DType::Bool &&
      std::ranges::any_of(array.bytes, [](std::byte b) { return b > std::byte{1}; })) {
    throw Error("a bool must be 0 or 1");
  }
  return dtype;
}

Array array_of(const Tensor& tensor) {
  return {static_cast<Type>(std::ranges::find(kDTypes, tensor.dtype()) - kDTypes.begin()),
          tensor.shape(),
          {tensor.bytes(), tensor.bytes() + tensor.byte_size()}};
}

}  // namespace

std::vector<Array> run(const std::string& op, const std::vector<Array>& inputs, const Attributes& attributes,
                       int outputs, int threads) {
  if (outputs < 1) throw Error("there must be at least one output");
  PlanSpec spec;
  Node& node = spec.nodes.emplace_back(Node{.name = op, .op = op});
  std::vector<Tensor> operands;
  for (const Array& input : inputs) {
    Operand& operand = node.inputs.emplace_back();
    if (input.shape.empty() && input.bytes.empty()) continue;
    operand.name = fmt::format("inputs[{}]", node.inputs.size() - 1);
    operands.push_back(borrowed(checked_dtype(input), input.shape, input.bytes.data()));
    spec.inputs.emplace_back(operand.name, operands.back().dtype());
  }
  for (const auto& [name, given] : attributes) {
    node.attributes[name] = std::visit([](const auto& value) { return Attribute(value); }, given);
  }
  for (int i = 0; i < outputs; ++i) node.outputs.push_back(std::to_string(i));
  spec.outputs = node.outputs;

  const Plan plan(spec);
  const std::shared_ptr<Backend> backend =
      make_cpu_backend(threads == 0 ? available_threads() : threads, name_of(best_isa()), Fusion::On);
  std::vector<Array> results;
  try {
    for (const Tensor& result : plan.run(*backend, operands))
      results.push_back(array_of(backend->to_host(result)));
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", op, error.what()));
  }
  return results;
}

uint64_t fingerprint(const Array& array) {
  return digest_elements(array.bytes.data(), checked_dtype(array), element_count(array.shape)).fingerprint;
}

int numerics_version() { return order::kNumericsVersion; }

}  // namespace detcheck::reference
