#pragma once

#include <filesystem>
#include <memory>

#include "core/backend/backend.h"

// What a device's module exports. A module is built with the executable, and may throw Error.
extern "C" __attribute__((visibility("default"))) detcheck::Backend* detcheck_open_device(int ordinal);

namespace detcheck {

// Whether libraries that are loaded later can see a module's symbols.
enum class Symbols : uint8_t { Local, Global };

// The address of what a module exports. The module stays loaded. Throws Error with the loader's reason.
void* load_entry(const std::filesystem::path& module, const char* name, Symbols symbols);

// Throws Error, with the reason, if the module or the device cannot be used.
std::shared_ptr<Backend> load_backend(const std::filesystem::path& module, int ordinal);

}  // namespace detcheck
