#pragma once

#include <memory>
#include <string>

#include "core/runtime/backend.h"

// The devices that the command line names: cpu, cuda, cuda:N and, in builds with tests, emulated-cuda.
namespace detcheck {

// Throws Error if the name has none of those forms.
void check_device_name(const std::string& device);

// For any device but the CPU. Throws Error, with the reason, if it cannot be used.
std::shared_ptr<Backend> open_gpu(const std::string& device);

}  // namespace detcheck
