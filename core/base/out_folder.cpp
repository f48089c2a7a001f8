#include "core/base/out_folder.h"

#include <dirent.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <memory>
#include <set>

namespace detcheck {
namespace {

namespace fs = std::filesystem;

const fs::file_time_type process_start = fs::file_time_type::clock::now();

}  // namespace

fs::path write_beside_others(const fs::path& path, const std::function<void(const fs::path&)>& write,
                             const std::function<bool(const fs::path&)>& is_users_own) {
  static std::set<fs::path> own;
  // `write` reports whatever is wrong with the folder.
  std::error_code error;
  const fs::path folder = fs::absolute(path).parent_path();
  fs::create_directories(folder, error);
  const std::unique_ptr<DIR, int (*)(DIR*)> lock(opendir(folder.c_str()), closedir);
  if (lock) flock(dirfd(lock.get()), LOCK_EX);

  fs::path chosen = path;
  const auto is_taken = [&] {
    return fs::last_write_time(chosen, error) > process_start || (is_users_own && is_users_own(chosen));
  };
  for (int copy = 2; !own.contains(chosen) && is_taken(); ++copy) {
    chosen.replace_filename(fmt::format("{}-{}{}", path.stem().string(), copy, path.extension().string()));
  }
  own.insert(chosen);
  write(chosen);
  return chosen;
}

}  // namespace detcheck
