#include "core/write_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "core/error.h"

namespace detcheck {

namespace fs = std::filesystem;

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  std::error_code error;
  // A pipe, a device or a link is written through, since renaming would replace it.
  const fs::file_status status = fs::symlink_status(path, error);
  const bool in_place = fs::exists(status) && !fs::is_regular_file(status);
  const fs::path draft = in_place ? path : fs::path(fmt::format("{}.{}.part", path.string(), getpid()));
  error.clear();
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (!error) {
    std::ofstream file(draft, std::ios::binary);
    for (const std::string_view part : parts) file.write(part.data(), std::ssize(part));
    file.close();
    if (!file) error.assign(errno, std::generic_category());
  }
  if (!error && !in_place) fs::rename(draft, path, error);
  if (!error) return;
  std::error_code ignored;
  if (!in_place) fs::remove(draft, ignored);
  throw Error(fmt::format("{}: cannot write it: {}", path.string(), error.message()));
}

}  // namespace detcheck
