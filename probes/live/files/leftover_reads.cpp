#include "probes/live/files/leftover_reads.h"

#include <sys/inotify.h>

namespace detcheck {

LeftoverReads::LeftoverReads(const std::vector<std::filesystem::path>& left)
    : events_(left.empty() ? -1 : inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  // A file that is mapped shows only as it is closed.
  constexpr uint32_t kFirstUse = IN_ONESHOT | IN_ACCESS | IN_CLOSE_NOWRITE | IN_MODIFY;
  for (const std::filesystem::path& path : left) {
    before_.emplace(path, FileIdentity(path));
    watched_.emplace(inotify_add_watch(events_.get(), path.c_str(), kFirstUse), path);
  }
}

LeftoverReads::Files LeftoverReads::finish(const std::vector<std::filesystem::path>& left) const {
  Files files;
  // An event of a watched file has no name after it.
  for (inotify_event event{}; read(events_.get(), &event, sizeof event) == sizeof event;) {
    if ((event.mask & (IN_ACCESS | IN_CLOSE_NOWRITE)) != 0) files.read.insert(watched_.at(event.wd));
  }
  for (const std::filesystem::path& path : left) {
    if (!before_.contains(path) || before_.at(path) != FileIdentity(path)) files.written.insert(path);
  }
  return files;
}

}  // namespace detcheck
