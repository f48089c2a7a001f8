#pragma once

#include <filesystem>
#include <functional>

namespace detcheck {

// A new temporary folder, which is removed with all that it holds. Its path is absolute.
class ScratchFolder {
 public:
  // Throws Error if it cannot be made.
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Removes those that exist now. For a signal handler that then ends the process.
void discard_scratch_folders();

// Has `write` make a file or a folder at `path`, and returns that path. If another process has written there
// since this one started, it gets a numbered name instead, so that two checks at once each keep their own.
// So it does if `is_users_own` holds for what is there.
std::filesystem::path write_beside_others(
    const std::filesystem::path& path, const std::function<void(const std::filesystem::path&)>& write,
    const std::function<bool(const std::filesystem::path&)>& is_users_own = nullptr);

// Where a file that comes with the executable lies: beside it in a build folder, and in lib/detcheck once
// installed. It may not exist.
inline std::filesystem::path installed_part(const std::filesystem::path& name) {
  const std::filesystem::path beside = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  std::error_code ignored;
  return exists(beside / name, ignored) ? beside / name : beside.parent_path() / "lib/detcheck" / name;
}

}  // namespace detcheck
