#include "core/write_file.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "core/error.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

// Sets errno if it fails.
bool write_parts(const fs::path& path, const std::vector<std::string_view>& parts, bool to_disk) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return false;
  const auto put = [&](std::string_view part) {
    return part.empty() || std::fwrite(part.data(), part.size(), 1, file) == 1;
  };
  const bool is_written =
      std::ranges::all_of(parts, put) && std::fflush(file) == 0 && (!to_disk || fdatasync(fileno(file)) == 0);
  return std::fclose(file) == 0 && is_written;
}

}  // namespace

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  std::error_code error;
  // Renaming would replace a pipe or a device, and would miss the file that /dev/stdout stands for.
  const fs::file_status status = fs::status(path, error);
  const bool is_link = fs::is_symlink(path, error);
  const bool is_stream = path.string().starts_with("/dev/") || path.string().starts_with("/proc/");
  const bool in_place = fs::exists(status) ? !fs::is_regular_file(status) || (is_link && is_stream) : is_link;
  const fs::path target = is_link && !in_place ? fs::canonical(path, error) : path;
  const fs::path draft = in_place ? path : fs::path(fmt::format("{}.{}.part", target.string(), getpid()));
  const bool replaces = fs::exists(status) && !in_place;
  error.clear();
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (!error && !write_parts(draft, parts, replaces)) error.assign(errno, std::generic_category());
  if (!error && !in_place) fs::rename(draft, target, error);
  if (!error) return;
  std::error_code ignored;
  if (!in_place) fs::remove(draft, ignored);
  throw Error(fmt::format("{}: cannot write it: {}", path.string(), error.message()));
}

}  // namespace detcheck
