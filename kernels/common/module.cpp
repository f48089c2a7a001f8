#include "kernels/common/module.h"

#include <dlfcn.h>

#include "core/base/error.h"

namespace detcheck {

void* load_entry(const std::filesystem::path& module, const char* name, Symbols symbols) {
  void* library = dlopen(module.c_str(), RTLD_NOW | (symbols == Symbols::Global ? RTLD_GLOBAL : RTLD_LOCAL));
  void* entry = library != nullptr ? dlsym(library, name) : nullptr;
  if (entry == nullptr) throw Error(dlerror());
  return entry;
}

std::shared_ptr<Backend> load_backend(const std::filesystem::path& module, int ordinal) {
  void* entry = load_entry(module, "detcheck_open_device", Symbols::Local);
  return std::shared_ptr<Backend>(reinterpret_cast<decltype(&detcheck_open_device)>(entry)(ordinal));
}

}  // namespace detcheck
