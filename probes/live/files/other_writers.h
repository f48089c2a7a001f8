#pragma once

#include <map>

#include "probes/live/descriptor.h"
#include "probes/live/files/identity.h"

namespace detcheck {

// Notices when a process other than the program writes at some paths. It counts the program's open files
// there, so a close that is left over, or a change while none is open, is another's.
class OtherWriters {
 public:
  OtherWriters();

  // Readable when `take_events` has work.
  int descriptor() const { return events_.get(); }
  void take_events();

  // What is at the path now is the program's doing, and it has the file open this many times.
  void watch(const std::filesystem::path& path, int open_files = 0);
  // The same for each watched path within `folder`, after the program has moved that.
  void watch_anew(const std::filesystem::path& folder);
  bool watches_within(const std::filesystem::path& folder) const;
  // The program is about to open the path for writing, or to make something there.
  void expect_write(const std::filesystem::path& path);

  bool have_written(const std::filesystem::path& path) const;
  void clear();

 private:
  struct Watched {
    FileIdentity last_seen;
    int open_files = 0;
    bool has_foreign_close = false;
  };

  void watch_folder_of(const std::filesystem::path& path);

  Descriptor events_;
  std::map<int, std::filesystem::path> folders_;
  std::map<std::filesystem::path, Watched> paths_;
};

}  // namespace detcheck
