#pragma once

#include <mutex>

#include "probes/live/files/file_call.h"
#include "probes/live/files/other_writers.h"
#include "probes/live/files/tool_files.h"
#include "probes/live/files/undo_log.h"

namespace detcheck {

// Keeps the user's files through the runs of one check. Each file that the program is about to truncate,
// replace or remove is set aside, unless the program made it itself, and is put back after the run.
// Any thread may call it.
class FileGuard {
 public:
  // `out` gets the files that the program first makes while it is being ended.
  FileGuard(const std::filesystem::path& out, const std::vector<std::string>& command);
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  ~FileGuard() { put_back(); }

  void begin_run();
  // The files that runs have made and left, but for those of tools.
  std::vector<std::filesystem::path> made_files();
  // Whether an earlier run made the file.
  bool can_hide(const std::filesystem::path& path);
  // Until the next put-back, hides these files, and all of the user's that earlier runs made.
  void hide(const std::set<std::string>& paths);
  // Returns the reply to the call.
  int answer(const FileCall& call);
  // Readable when `take_events` has work.
  int events() const { return others_.descriptor(); }
  void take_events();
  void begin_ending();
  // Once all the program's processes have gone. Returns those of its files that the next run will not find.
  std::set<std::string> end_run(const std::set<std::string>& written);
  void put_back();

  // Says that some of the program's calls may have gone unseen.
  void note_gap(const std::string& what);
  // Puts back what is left, and adds what became of the user's files.
  void add_to(Report& report);

 private:
  struct Made {
    bool is_late = false;  // First made while the program was being ended.
    FileIdentity as_left;  // By the last run.
  };

  int open(const std::filesystem::path& path, int flags);
  int truncate(const std::filesystem::path& path, int64_t length);
  int remove(const std::filesystem::path& path, bool is_folder);
  int rename(const std::filesystem::path& from, const std::filesystem::path& to, int64_t flags, int process);
  void note_made(const std::filesystem::path& path);
  void note_renamed(const std::filesystem::path& from, const std::filesystem::path& to, bool is_new);

  // Whether it must be there after the run.
  bool is_users(const std::filesystem::path& path, const FileIdentity& file) const;
  bool holds_users_files(const std::filesystem::path& folder) const;
  // Sets it aside as asked, or else copies it. Returns the way that worked.
  std::optional<UndoLog::How> keep(const std::filesystem::path& path, UndoLog::How how);
  void move_to_out(const std::filesystem::path& path);
  void note(FileNote note);

  std::mutex mutex_;
  std::filesystem::path working_folder_;
  std::filesystem::path out_;
  ToolFiles tool_files_;
  UndoLog log_;
  OtherWriters others_;
  std::map<std::filesystem::path, Made> made_;
  std::map<std::filesystem::path, Made> hidden_;
  // By inode, with the path and the state in which each was opened.
  std::map<std::pair<dev_t, ino_t>, std::pair<std::filesystem::path, FileIdentity>> open_for_editing_;
  bool is_ending_ = false;
  std::set<FileNote> notes_;
  std::set<std::string> gaps_;
};

}  // namespace detcheck
