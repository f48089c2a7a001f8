#include "probes/live/files/other_writers.h"

#include <sys/inotify.h>

#include <array>

namespace detcheck {

namespace fs = std::filesystem;

OtherWriters::OtherWriters() : events_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

void OtherWriters::take_events() {
  alignas(inotify_event) std::array<char, 1 << 14> bytes;
  for (ssize_t size = 0; (size = read(events_.get(), bytes.data(), bytes.size())) > 0;) {
    for (ssize_t at = 0; at < size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(&bytes[at]);
      at += static_cast<ssize_t>(sizeof event + event.len);
      const auto entry = event.len > 0 ? paths_.find(folders_[event.wd] / event.name) : paths_.end();
      if (entry == paths_.end()) continue;
      Watched& watched = entry->second;
      if ((event.mask & IN_ATTRIB) != 0) {
        // A copy is given its source's time after it has been closed.
        watched.last_seen.written = FileIdentity(entry->first).written;
      } else if (watched.open_files == 0) {
        watched.has_foreign_close = true;
      } else if (--watched.open_files == 0) {
        watched.last_seen = FileIdentity(entry->first);
      }
    }
  }
}

void OtherWriters::watch(const fs::path& path, int open_files) {
  take_events();
  watch_folder_of(path);
  paths_[path] = {FileIdentity(path), open_files};
}

void OtherWriters::watch_anew(const fs::path& folder) {
  for (auto [entry, end] = entries_within(paths_, folder); entry != end; ++entry) watch(entry->first);
}

bool OtherWriters::watches_within(const fs::path& folder) const {
  const auto [first, end] = entries_within(paths_, folder);
  return first != end;
}

void OtherWriters::expect_write(const fs::path& path) {
  if (const auto entry = paths_.find(path); entry != paths_.end()) {
    watch_folder_of(path);
    ++entry->second.open_files;
  }
}

bool OtherWriters::have_written(const fs::path& path) const {
  const auto entry = paths_.find(path);
  if (entry == paths_.end()) return false;
  const auto& [last_seen, open_files, has_foreign_close] = entry->second;
  const FileIdentity now(path);
  if (now.is_folder()) return false;
  return has_foreign_close ||
         (open_files > 0 ? last_seen.exists() && now.inode != last_seen.inode : now != last_seen);
}

void OtherWriters::clear() {
  for (const auto& [watch, folder] : std::exchange(folders_, {})) inotify_rm_watch(events_.get(), watch);
  paths_.clear();
}

void OtherWriters::watch_folder_of(const fs::path& path) {
  const fs::path folder = path.parent_path();
  folders_[inotify_add_watch(events_.get(), folder.c_str(), IN_CLOSE_WRITE | IN_ATTRIB | IN_EXCL_UNLINK)] =
      folder;
}

}  // namespace detcheck
