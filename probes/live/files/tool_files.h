#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace detcheck {

// Tells the user's files from those that tools keep for themselves: caches, credentials, locks, the side
// files of databases, and temporary files. Putting one of those back would do harm.
class ToolFiles {
 public:
  // No temporary file lies in the working folder, or at a path that the command names.
  ToolFiles(std::filesystem::path working_folder, const std::vector<std::string>& command);

  // The path is canonical.
  bool contains(const std::filesystem::path& path) const;

 private:
  std::filesystem::path working_folder_;
  std::vector<std::filesystem::path> named_;
  std::vector<std::filesystem::path> caches_;
  std::vector<std::filesystem::path> temporary_;
};

// Whether a journal lies beside the file, so that only its database may change it.
bool is_database_in_use(const std::filesystem::path& path);

}  // namespace detcheck
