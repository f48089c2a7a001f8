#include "kernels/module.h"

#include <dlfcn.h>

#include "core/error.h"

namespace detcheck {

std::shared_ptr<Backend> load_backend(const std::filesystem::path& module, int ordinal) {
  void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "detcheck_open_device") : nullptr;
  if (entry == nullptr) throw Error(dlerror());
  return std::shared_ptr<Backend>(reinterpret_cast<decltype(&detcheck_open_device)>(entry)(ordinal));
}

}  // namespace detcheck
