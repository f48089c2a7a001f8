#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace detcheck {

// Makes the folder if need be. A file that was there is replaced only by a whole one. Throws Error as
// "path: the cause".
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

// Throws as `write_file` would, as far as that can be known without writing.
void require_writable(const std::filesystem::path& path);
void require_writable_folder(const std::filesystem::path& folder);

// Removes what `write_file` has half written. A signal handler may call it.
void discard_draft();

}  // namespace detcheck
