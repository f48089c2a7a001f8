#pragma once

#include <filesystem>
#include <optional>

#include "probes/live/files/file_call.h"

namespace detcheck {

struct ResolvedPath {
  std::filesystem::path path;  // Canonical but for its last part. Empty if it can name no file of the user's.
  bool is_out_of_reach = false;  // The process sees another file system there, or cannot be looked into.
  bool is_held_open = false;
};

// The file that another process means by a path.
ResolvedPath resolve_for(int process, const FileCall::Path& path, bool follows_links);

// Whether the process has the file open for writing.
bool is_writing(int process, const std::filesystem::path& path);

}  // namespace detcheck
