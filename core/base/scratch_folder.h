#pragma once

#include <filesystem>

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

}  // namespace detcheck
