#include "core/base/folders.h"

#include <dirent.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <set>

#include "core/base/error.h"

namespace detcheck {
namespace {

// A signal handler may take no lock. A command has only a few folders at a time.
std::array<std::atomic<const char*>, 16> open_folders;

void replace_entry(const char* old, const char* path) {
  for (std::atomic<const char*>& entry : open_folders) {
    if (const char* expected = old; entry.compare_exchange_strong(expected, path)) return;
  }
}

namespace fs = std::filesystem;

const fs::file_time_type process_start = fs::file_time_type::clock::now();

}  // namespace

ScratchFolder::ScratchFolder() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string temporary = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string name = std::filesystem::absolute(temporary) / "detcheck-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw Error("cannot use the temporary folder " + temporary + ": " + std::strerror(errno) +
                "; make it, or name another in TMPDIR");
  }
  path_ = name;
  replace_entry(nullptr, path_.c_str());
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
  replace_entry(path_.c_str(), nullptr);
}

// remove_all allocates, which a signal handler may not.
void discard_scratch_folders() {
  for (const char* path : open_folders) {
    if (path == nullptr) continue;
    // `fork` runs handlers, and `_Fork` needs glibc 2.34.
    const auto remover = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    if (remover == 0) _exit(execl("/bin/rm", "rm", "-rf", path, nullptr));
    if (remover > 0) waitpid(remover, nullptr, 0);
  }
}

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
