#pragma once

#include <functional>
#include <map>
#include <vector>

#include "core/report/report.h"
#include "probes/live/descriptor.h"
#include "probes/live/files/identity.h"

namespace detcheck {

// The moves of files that are to be undone. A file is set aside by a rename into a store: a hidden folder on
// its own file system, in the working folder if that can be. Each move is first written to a journal there.
class UndoLog {
 public:
  enum class How : uint8_t {
    Move,
    Link,  // The file also stays where it is, until a rename replaces it.
    Copy,  // For a file that cannot be renamed, or that the program has open.
  };

  explicit UndoLog(std::filesystem::path working_folder) : working_folder_(std::move(working_folder)) {}

  // False if that failed, and the file is as it was. The report does not name a file that was only hidden.
  bool set_aside(const std::filesystem::path& path, How how, bool is_only_hidden = false);
  // Makes the program's own rename, and returns 0 or an errno.
  int rename(const std::filesystem::path& from, const std::filesystem::path& to);

  bool is_in_store(const std::filesystem::path& path) const;
  // Whether the program has renamed something to this path, or to one within it.
  bool has_moved_into(const std::filesystem::path& path) const;
  bool will_put_back(const std::filesystem::path& path) const { return sources_.contains(path); }

  // Undoes every move, the last first. A file that is in the way is removed if `may_discard` says so;
  // otherwise it stays, and the old one is put beside it.
  std::vector<FileNote> undo(const std::function<bool(const FileIdentity&)>& may_discard);

 private:
  struct Move {
    std::filesystem::path from;
    std::filesystem::path to;
    bool is_copy = false;
    bool is_only_hidden = false;
  };

  // Empty if it cannot be made.
  const std::filesystem::path& store_in(const std::filesystem::path& folder);
  bool make(const Move& move, const std::function<bool()>& attempt);

  std::filesystem::path working_folder_;
  std::map<std::filesystem::path, std::filesystem::path> stores_;  // By the folder that holds each.
  Descriptor journal_;                                             // Locked for as long as it is in use.
  std::vector<Move> moves_;
  std::set<std::filesystem::path> sources_;
  std::map<std::filesystem::path, bool> renamed_to_;
};

// The files that a check which was killed has left set aside in this folder.
std::vector<FileNote> files_left_aside(const std::filesystem::path& working_folder);

}  // namespace detcheck
