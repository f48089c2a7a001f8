#pragma once

#include <string>
#include <string_view>

#include "core/events/site.h"

// The pins of a model file: a node's reference kernels, a seed for a tensor or node, or a copy of some state
// for each worker.
namespace detcheck {

constexpr std::string_view kKernelPin = "kernel";
constexpr std::string_view kSeedPin = "seed";
constexpr std::string_view kOwnCopyPin = "copy";
constexpr std::string_view kEveryReduction = "reduce:*";

inline Pin kernel_pin(const std::string& name) {
  return {std::string(kKernelPin), name,
          name == kEveryReduction ? R"(add "reduce:*": "reference" to `kernels`)"
                                  : R"(set "kernel": "reference" on `)" + name + "`"};
}

inline Pin seed_pin(const std::string& name) {
  return {std::string(kSeedPin), name,
          "give `" + name + R"(` a number as its "seed", or let it take the model's)"};
}

}  // namespace detcheck
