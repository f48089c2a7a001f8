#pragma once

#include <string>
#include <string_view>

// The pins of a model file: a node's reference kernels, or a seed for a tensor or node.
namespace detcheck {

constexpr std::string_view kKernelPin = "kernel:";
constexpr std::string_view kSeedPin = "seed:";

inline std::string kernel_pin(const std::string& name) { return std::string(kKernelPin) + name; }
inline std::string seed_pin(const std::string& name) { return std::string(kSeedPin) + name; }

}  // namespace detcheck
