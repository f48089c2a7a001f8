#pragma once

#include <string>
#include <string_view>

// The pins of a model file: a node's reference kernels, a seed for a tensor or node, or a copy of some state
// for each worker.
namespace detcheck {

constexpr std::string_view kKernelPin = "kernel:";
constexpr std::string_view kSeedPin = "seed:";
constexpr std::string_view kOwnCopyPin = "copy:";

constexpr std::string_view kEveryReduction = "reduce:*";

inline std::string kernel_pin(const std::string& name) { return std::string(kKernelPin) + name; }
inline std::string seed_pin(const std::string& name) { return std::string(kSeedPin) + name; }

}  // namespace detcheck
