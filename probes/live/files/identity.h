#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <utility>

namespace detcheck {

// What tells one file, and one version of its content, from another. A link stands for itself.
struct FileIdentity {
  FileIdentity() = default;
  explicit FileIdentity(const std::filesystem::path& path) {
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0) return;
    inode = {status.st_dev, status.st_ino};
    type = status.st_mode & S_IFMT;
    size = status.st_size;
    written = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  }

  bool exists() const { return type != 0; }
  bool is_file() const { return type == S_IFREG; }
  bool is_folder() const { return type == S_IFDIR; }
  bool is_link() const { return type == S_IFLNK; }
  bool operator==(const FileIdentity&) const = default;

  std::pair<dev_t, ino_t> inode;
  mode_t type = 0;
  off_t size = 0;
  std::pair<time_t, long> written;
};

// Also true of the folder itself.
inline bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// The entries of a map by path that are within a folder.
template <class Map>
auto entries_within(Map& map, const std::filesystem::path& folder) {
  const auto first = map.lower_bound(folder);
  auto last = first;
  while (last != map.end() && is_within(last->first, folder)) ++last;
  return std::pair{first, last};
}

}  // namespace detcheck
