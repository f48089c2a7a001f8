#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace detcheck {

// Makes the folder if need be. A file that was there is replaced only by a whole one. Throws Error as
// "path: the cause".
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& parts);

}  // namespace detcheck
