#pragma once

#include <filesystem>

namespace detcheck {

// Where a file that comes with the executable lies: beside it in a build folder, and in lib/detcheck once
// installed. It may not exist.
inline std::filesystem::path installed_part(const std::filesystem::path& name) {
  const std::filesystem::path beside = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  std::error_code ignored;
  return exists(beside / name, ignored) ? beside / name : beside.parent_path() / "lib/detcheck" / name;
}

}  // namespace detcheck
