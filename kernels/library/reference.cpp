#include "kernels/library/include/detcheck/reference.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/engine/executor.h"
#include "core/math/order.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/digest/host_digest.h"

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

// Lowering checks the call, and spells out an op that is made of others.
Model model_of(const std::string& op, const std::vector<Array>& inputs, const Attributes& attributes,
               int outputs) {
  Model model{.path = "run", .steps = 1};
  Node& node = model.forward.emplace_back(Node{.name = op, .line = 1, .op = op});
  for (const Array& input : inputs) {
    Operand& operand = node.inputs.emplace_back();
    if (input.shape.empty() && input.bytes.empty()) continue;
    operand.name = fmt::format("inputs[{}]", node.inputs.size() - 1);
    const Tensor values = Tensor::uninitialized(checked_dtype(input), input.shape);
    std::ranges::copy(input.bytes, values.bytes());
    model.inputs.push_back(
        {.name = operand.name, .dtype = values.dtype(), .shape = input.shape, .values = values});
  }
  for (const auto& [name, given] : attributes) {
    node.attributes[name] = std::visit([](const auto& value) { return Attribute(value); }, given);
  }
  for (int i = 0; i < outputs; ++i) node.outputs.push_back(std::to_string(i));
  return model;
}

}  // namespace

std::vector<Array> run(const std::string& op, const std::vector<Array>& inputs, const Attributes& attributes,
                       int outputs, int threads) {
  if (outputs < 1) throw Error("there must be at least one output");
  const Device device{make_cpu_backend(threads == 0 ? available_threads() : threads, name_of(best_isa())),
                      KernelFamily::Reference};
  const std::unique_ptr<Run> execution =
      execute(std::make_shared<LoweredModel>(model_of(op, inputs, attributes, outputs)), {}, device);
  std::vector<Array> results(outputs);
  while (const Event* event = execution->next()) {
    if (const auto* invalid = event->as<Invalid>()) throw Error(fmt::format("{}: {}", op, invalid->cause));
    if (const auto* probe = event->as<Probe>(); probe != nullptr && probe->part == Part::Result) {
      results[std::stoi(probe->name)] = array_of(execution->inspector()->operand(0));
    }
  }
  return results;
}

uint64_t fingerprint(const Array& array) {
  return digest_elements(array.bytes.data(), checked_dtype(array), element_count(array.shape)).fingerprint;
}

int numerics_version() { return order::kNumericsVersion; }

}  // namespace detcheck::reference
