#include "core/base/scratch_folder.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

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
    const pid_t remover = _Fork();
    if (remover == 0) _exit(execl("/bin/rm", "rm", "-rf", path, nullptr));
    if (remover > 0) waitpid(remover, nullptr, 0);
  }
}

}  // namespace detcheck
