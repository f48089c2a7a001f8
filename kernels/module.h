#pragma once

#include <filesystem>
#include <memory>

#include "core/runtime/backend.h"

// What a device's module exports. A module is built with the executable, and may throw Error.
extern "C" __attribute__((visibility("default"))) detcheck::Backend* detcheck_open_device(int ordinal);

namespace detcheck {

// The module stays loaded. Throws Error, with the reason, if it or the device cannot be used.
std::shared_ptr<Backend> load_backend(const std::filesystem::path& module, int ordinal);

}  // namespace detcheck
