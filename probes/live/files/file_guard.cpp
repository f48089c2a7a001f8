#include "probes/live/files/file_guard.h"

#include <cstdio>

#include "probes/live/files/interception.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;
using Fate = FileNote::Fate;
using How = UndoLog::How;
using Kind = FileCall::Kind;

// The program's call then finds what it would have left: an empty file with the old one's mode and owner.
void make_stand_in(const fs::path& path, const struct stat& old) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (fchown(file.get(), old.st_uid, old.st_gid) != 0) std::ignore = fchown(file.get(), -1, old.st_gid);
  fchmod(file.get(), old.st_mode | S_IWUSR);
}

bool is_empty_folder(const fs::path& path) {
  std::error_code error;
  return FileIdentity(path).is_folder() && fs::is_empty(path, error);
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(path, ignored);
}

}  // namespace

FileGuard::FileGuard(const fs::path& out, const std::vector<std::string>& command)
    : working_folder_(fs::current_path()),
      out_(working_folder_ / out),
      tool_files_(working_folder_, command),
      log_(working_folder_) {}

void FileGuard::begin_run() {
  const std::scoped_lock lock(mutex_);
  is_ending_ = false;
  // What was put back, or changed by --before-each, is the user's again.
  std::erase_if(made_, [](const auto& entry) {
    const FileIdentity now(entry.first);
    return now.is_folder() ? now.inode != entry.second.as_left.inode : now != entry.second.as_left;
  });
}

std::vector<fs::path> FileGuard::made_files() {
  const std::scoped_lock lock(mutex_);
  std::vector<fs::path> files;
  for (const auto& [path, made] : made_) {
    if (made.as_left.is_file() && !tool_files_.contains(path) && !log_.will_put_back(path))
      files.push_back(path);
  }
  return files;
}

bool FileGuard::can_hide(const fs::path& path) {
  const std::scoped_lock lock(mutex_);
  return made_.contains(resolved(path));
}

void FileGuard::hide(const std::set<std::string>& paths) {
  const std::scoped_lock lock(mutex_);
  std::set<fs::path> wanted;
  for (const std::string& path : paths) wanted.insert(resolved(path));
  for (auto entry = made_.rbegin(); entry != made_.rend(); ++entry) {
    const auto& [path, made] = *entry;
    const bool is_wanted = wanted.contains(path) || !tool_files_.contains(path);
    if (is_wanted && (!made.as_left.is_folder() || is_empty_folder(path)) &&
        log_.set_aside(path, How::Move, true))
      hidden_.emplace(path, made);
  }
  std::erase_if(made_, [&](const auto& entry) { return hidden_.contains(entry.first); });
}

int FileGuard::answer(const FileCall& call) {
  const std::scoped_lock lock(mutex_);
  others_.take_events();
  const auto flags = static_cast<int>(call.number);
  const bool follows_links =
      call.kind == Kind::Truncate || (call.kind == Kind::Open && (flags & (O_NOFOLLOW | O_EXCL)) == 0);
  const auto [path, is_out_of_reach, is_held_open] = resolve_for(call.process, call.path, follows_links);
  const ResolvedPath to =
      call.kind == Kind::Rename ? resolve_for(call.process, call.new_path, false) : ResolvedPath();
  const bool only_adds = call.kind == Kind::Create || (call.kind == Kind::Open && (flags & O_TRUNC) == 0);
  if ((is_out_of_reach || to.is_out_of_reach) && !only_adds)
    gaps_.insert("what the program did to files that detcheck cannot reach, as in another mount namespace");
  if (path.empty()) return kLetThrough;
  // A program that clears its whole folder need not fail for what is kept there.
  if (log_.is_in_store(path)) return call.kind == Kind::Remove || call.kind == Kind::RemoveFolder ? 0 : EPERM;

  switch (call.kind) {
    case Kind::Open:
      if (is_held_open && (flags & O_TRUNC) != 0) truncate(path, 0);
      return open(path, is_held_open ? flags & ~O_TRUNC : flags);
    case Kind::Create:
      if (call.number == 1 || !FileIdentity(path).exists()) note_made(path);
      return kLetThrough;
    case Kind::Truncate:
      // No close will follow, so whatever comes next at this path is taken for the program's.
      others_.expect_write(path);
      return truncate(path, call.number);
    case Kind::Remove:
    case Kind::RemoveFolder:
      return remove(path, call.kind == Kind::RemoveFolder);
    case Kind::Rename:
      break;
  }
  return to.path.empty() ? kLetThrough : rename(path, to.path, call.number, call.process);
}

int FileGuard::open(const fs::path& path, int flags) {
  const FileIdentity file(path);
  if (!file.exists() && (flags & O_CREAT) != 0) note_made(path);
  const bool only_reads = (flags & (O_WRONLY | O_RDWR | O_TRUNC)) == 0;
  const bool will_fail = ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) || access(path.c_str(), W_OK) != 0;
  if (!file.is_file() || only_reads || will_fail) return kLetThrough;

  struct stat status {};
  lstat(path.c_str(), &status);
  if (is_users(path, file)) {
    if ((flags & O_TRUNC) != 0) {
      if (keep(path, How::Move) == How::Move) make_stand_in(path, status);
      others_.watch(path);
      made_[path] = {};
    } else if ((flags & O_APPEND) == 0) {
      open_for_editing_.try_emplace(file.inode, path, file);
    }
  } else if ((flags & O_TRUNC) != 0 && status.st_nlink > 1 && made_.contains(path) &&
             unlink(path.c_str()) == 0) {
    // A hard link that the program has made may share its content with a file of the user's.
    make_stand_in(path, status);
    if (others_.watches_within(path)) others_.watch(path);
  }
  others_.expect_write(path);
  return kLetThrough;
}

int FileGuard::truncate(const fs::path& path, int64_t length) {
  const FileIdentity file(path);
  if (!file.is_file() || !is_users(path, file) || length == file.size) return kLetThrough;
  const FileIdentity& before = open_for_editing_.try_emplace(file.inode, path, file).first->second.second;
  // Once it has been written to, a copy would not be the old file.
  if (length < file.size && before == file && !is_database_in_use(path) && keep(path, How::Copy)) {
    open_for_editing_.erase(file.inode);
    made_[path] = {};
  }
  return kLetThrough;
}

int FileGuard::remove(const fs::path& path, bool is_folder) {
  const FileIdentity file(path);
  if (!file.exists() || (is_folder ? !is_empty_folder(path) : file.is_folder())) return kLetThrough;
  int reply = kLetThrough;
  if (is_users(path, file)) {
    if (access(path.parent_path().c_str(), W_OK) != 0) return kLetThrough;
    if (keep(path, How::Move) == How::Move) reply = 0;
  } else if (others_.watches_within(path)) {
    reply = std::remove(path.c_str()) == 0 ? 0 : errno;
  }
  if (reply == 0) others_.watch(path);
  if (reply <= 0) made_.erase(path);
  return reply;
}

int FileGuard::rename(const fs::path& from, const fs::path& to, int64_t flags, int process) {
  const FileIdentity moved(from);
  const FileIdentity replaced(to);
  if (!moved.exists() || moved.inode == replaced.inode ||
      (replaced.exists() && (flags & RENAME_NOREPLACE) != 0))
    return kLetThrough;
  if (log_.is_in_store(to)) return EPERM;
  if ((flags & RENAME_EXCHANGE) != 0) {
    const fs::path spare = from.native() + ".detcheck-exchange";
    int error = replaced.exists() ? 0 : ENOENT;
    for (const auto& [a, b] : {std::pair{to, spare}, {from, to}, {spare, from}})
      error = error != 0 ? error : rename(a, b, 0, process);
    return error;
  }
  if (replaced.exists() && (moved.is_folder() ? !is_empty_folder(to) : replaced.is_folder()))
    return kLetThrough;

  // The rename is made here, since only its outcome says where the files then are.
  const bool keeps_old = replaced.exists() && is_users(to, replaced) && keep(to, How::Link);
  const bool is_logged = is_users(from, moved) || (moved.is_folder() && holds_users_files(from));
  const int error = is_logged                                    ? log_.rename(from, to)
                    : std::rename(from.c_str(), to.c_str()) == 0 ? 0
                                                                 : errno;
  if (error != 0) return error;
  note_renamed(from, to, !replaced.exists());
  if (!is_logged) made_.try_emplace(to, Made{is_ending_ && !replaced.exists()});
  others_.watch_anew(from);
  others_.watch_anew(to);
  if (is_logged) others_.watch(from);
  if (keeps_old || (!moved.is_folder() && others_.watches_within(to)))
    others_.watch(to, is_writing(process, to) ? 1 : 0);
  return 0;
}

void FileGuard::note_made(const fs::path& path) {
  made_[path] = {is_ending_};
  others_.expect_write(path);
}

void FileGuard::note_renamed(const fs::path& from, const fs::path& to, bool is_new) {
  const bool is_late = is_new ? is_ending_ : made_.contains(to) && made_[to].is_late;
  const auto [first_replaced, end_replaced] = entries_within(made_, to);
  made_.erase(first_replaced, end_replaced);
  const auto [first, end] = entries_within(made_, from);
  const std::map<fs::path, Made> moved(first, end);
  made_.erase(first, end);
  for (const auto& [path, made] : moved)
    made_[to.native() + path.native().substr(from.native().size())] = {path == from ? is_late : made.is_late};
}

bool FileGuard::is_users(const fs::path& path, const FileIdentity& file) const {
  if (!file.is_file() && !file.is_folder() && !file.is_link()) return false;
  if (made_.contains(path)) return others_.have_written(path) && !tool_files_.contains(path);
  return !tool_files_.contains(path) || log_.has_moved_into(path);
}

bool FileGuard::holds_users_files(const fs::path& folder) const {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    if (is_users(*entry, FileIdentity(*entry))) return true;
  }
  return log_.has_moved_into(folder);
}

std::optional<How> FileGuard::keep(const fs::path& path, How how) {
  if (how != How::Copy && log_.set_aside(path, how)) return how;
  if (FileIdentity(path).is_file() && log_.set_aside(path, How::Copy)) return How::Copy;
  note({path, Fate::NotKept});
  return std::nullopt;
}

void FileGuard::take_events() {
  const std::scoped_lock lock(mutex_);
  others_.take_events();
}

void FileGuard::begin_ending() {
  const std::scoped_lock lock(mutex_);
  is_ending_ = true;
}

std::set<std::string> FileGuard::end_run(const std::set<std::string>& written) {
  const std::scoped_lock lock(mutex_);
  others_.take_events();
  for (auto entry = made_.rbegin(); entry != made_.rend(); ++entry) {
    auto& [path, made] = *entry;
    if (std::exchange(made.is_late, false) && !tool_files_.contains(path)) move_to_out(path);
    made.as_left = others_.have_written(path) ? FileIdentity() : FileIdentity(path);
  }
  std::erase_if(made_, [](const auto& entry) { return !entry.second.as_left.exists(); });
  std::set<std::string> undone = written;
  std::erase_if(undone, [&](const std::string& path) { return !log_.will_put_back(resolved(path)); });
  return undone;
}

void FileGuard::move_to_out(const fs::path& path) {
  const FileIdentity file(path);
  if (file.is_folder()) rmdir(path.c_str());
  if ((!file.is_file() && !file.is_link()) || log_.has_moved_into(path)) return;
  const fs::path name =
      is_within(path, working_folder_) ? path.lexically_relative(working_folder_) : path.relative_path();
  const fs::path moved = out_ / "saved-while-ending" / name;
  std::error_code error;
  fs::create_directories(moved.parent_path(), error);
  fs::rename(path, moved, error);
  if (error == std::errc::cross_device_link &&
      fs::copy_file(path, moved, fs::copy_options::overwrite_existing, error))
    fs::remove(path, error);
  note({path, Fate::SavedWhileEnding, error ? path : moved});
}

void FileGuard::put_back() {
  const std::scoped_lock lock(mutex_);
  // By inode, because undoing a rename takes the program's files along.
  std::set<std::pair<dev_t, ino_t>> programs_own;
  for (const auto& [path, made] : made_) {
    const FileIdentity now(path);
    if (now.is_folder() || now == made.as_left) programs_own.insert(now.inode);
  }
  std::erase_if(made_, [&](const auto& entry) { return log_.will_put_back(entry.first); });
  std::vector<FileNote> notes =
      log_.undo([&](const FileIdentity& file) { return programs_own.contains(file.inode); });
  others_.clear();
  for (const auto& [path, made] : std::exchange(hidden_, {})) made_[path] = made;

  // A file may have been edited under another name than its own.
  const auto edited = std::exchange(open_for_editing_, {});
  const auto has_changed = [&](const FileIdentity& now) {
    return edited.contains(now.inode) && edited.at(now.inode).second != now;
  };
  for (const auto& [inode, opened] : edited) {
    if (has_changed(FileIdentity(opened.first))) note({opened.first, Fate::Edited});
  }
  for (FileNote& one : notes) {
    const FileIdentity now(one.path);
    if (one.fate == Fate::PutBack && has_changed(now)) one.fate = Fate::Edited;
    if (one.fate != Fate::PutBack || now.exists()) note(std::move(one));
  }
}

void FileGuard::note(FileNote note) {
  for (std::string* path : {&note.path, &note.kept_at}) {
    if (is_within(*path, working_folder_)) *path = fs::path(*path).lexically_relative(working_folder_);
  }
  notes_.insert(std::move(note));
}

void FileGuard::note_gap(const std::string& what) {
  const std::scoped_lock lock(mutex_);
  gaps_.insert(what);
}

void FileGuard::add_to(Report& report) {
  put_back();
  report.files.insert(report.files.end(), notes_.begin(), notes_.end());
  report.coverage.not_seen.insert(gaps_.begin(), gaps_.end());
}

}  // namespace detcheck
