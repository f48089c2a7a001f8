#include "probes/live/files/undo_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <fstream>

namespace detcheck {
namespace {

namespace fs = std::filesystem;
using Fate = FileNote::Fate;

constexpr std::string_view kStorePrefix = ".detcheck-kept-";
// It holds each move's two paths, each ended by a zero byte.
constexpr const char* kJournal = "journal";

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), {}};
}

bool copy_with_time(const fs::path& from, const fs::path& to) {
  std::error_code error;
  if (!fs::copy_file(from, to, fs::copy_options::overwrite_existing, error)) return false;
  fs::last_write_time(to, fs::last_write_time(from, error), error);
  return true;
}

// Only if every file has left it.
void remove_store(const fs::path& store) {
  if (entries_of(store) == std::vector{store / kJournal}) unlink((store / kJournal).c_str());
  rmdir(store.c_str());
}

fs::path free_name_beside(const fs::path& path) {
  fs::path beside = path.native() + ".before-detcheck";
  for (int copy = 2; FileIdentity(beside).exists(); ++copy)
    beside = fmt::format("{}.before-detcheck-{}", path.native(), copy);
  return beside;
}

class Restorer {
 public:
  explicit Restorer(const std::function<bool(const FileIdentity&)>& may_discard)
      : may_discard_(may_discard) {}

  void move_back(const fs::path& old, const fs::path& path, bool is_named) {
    const FileIdentity kept(old);
    const FileIdentity present(path);
    std::error_code error;
    if (!kept.exists()) return notes.push_back({path, Fate::NotKept});
    if (present.inode == kept.inode) {
      fs::remove(old, error);
    } else if (present.is_folder() && kept.is_folder()) {
      merge(old, path);
    } else if (present.exists() && !(may_discard_(present) && make_way(path, present, kept))) {
      const fs::path beside = free_name_beside(path);
      fs::rename(old, beside, error);
      return notes.push_back({path, Fate::BothKept, error ? old : beside});
    } else {
      fs::create_directories(path.parent_path(), error);
      fs::rename(old, path, error);
    }
    if (FileIdentity(old).exists()) {
      notes.push_back({path, Fate::LeftAside, old});
    } else if (is_named) {
      notes.push_back({path, Fate::PutBack});
    }
  }

  void copy_back(const fs::path& old, const fs::path& path) {
    const FileIdentity present(path);
    if (!present.is_file() || !may_discard_(present) || !copy_with_time(old, path))
      return move_back(old, path, true);
    unlink(old.c_str());
    notes.push_back({path, Fate::PutBack});
  }

  std::vector<FileNote> notes;

 private:
  // A rename replaces a file by a file in one go, but nothing by one of another kind.
  static bool make_way(const fs::path& path, const FileIdentity& present, const FileIdentity& kept) {
    return present.is_folder() == kept.is_folder() || std::remove(path.c_str()) == 0;
  }

  // The program has made a folder in place of the old one, and its new files are to stay.
  void merge(const fs::path& old, const fs::path& path) {
    for (const fs::path& entry : entries_of(old)) move_back(entry, path / entry.filename(), false);
    std::error_code ignored;
    fs::permissions(path, fs::status(old, ignored).permissions(), ignored);
    rmdir(old.c_str());
  }

  const std::function<bool(const FileIdentity&)>& may_discard_;
};

}  // namespace

bool UndoLog::set_aside(const fs::path& path, How how, bool is_only_hidden) {
  // A store near the root is least likely to be in a folder that the program lists or removes.
  std::vector<fs::path> folders = {working_folder_};
  fs::path ancestor;
  for (const fs::path& part : path.parent_path()) folders.push_back(ancestor /= part);

  const auto device = FileIdentity(path).inode.first;
  for (const fs::path& folder : folders) {
    if ((how != How::Copy && FileIdentity(folder).inode.first != device) || store_in(folder).empty())
      continue;
    // Under a name that no search of the program's for its checkpoints will match.
    constexpr size_t kLongestName = 200;
    const fs::path kept = store_in(folder) / fmt::format("{}-{}.kept", moves_.size() + 1,
                                                         path.filename().native().substr(0, kLongestName));
    const bool is_kept = make({path, kept, how == How::Copy, is_only_hidden}, [&] {
      if (how == How::Copy) return copy_with_time(path, kept);
      return (how == How::Link && link(path.c_str(), kept.c_str()) == 0) ||
             std::rename(path.c_str(), kept.c_str()) == 0;
    });
    if (is_kept) return true;
    if (how == How::Copy) unlink(kept.c_str());
  }
  return false;
}

int UndoLog::rename(const fs::path& from, const fs::path& to) {
  if (!make({from, to}, [&] { return std::rename(from.c_str(), to.c_str()) == 0; })) return errno;
  renamed_to_.emplace(to, true);
  return 0;
}

bool UndoLog::make(const Move& move, const std::function<bool()>& attempt) {
  if (journal_.get() < 0 && !store_in(working_folder_).empty()) {
    const fs::path journal = store_in(working_folder_) / kJournal;
    journal_ =
        Descriptor(open(journal.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR));
    flock(journal_.get(), LOCK_EX);
  }
  // A file is better kept without a record of it than lost.
  const std::string record = move.from.native() + '\0' + move.to.native() + '\0';
  [[maybe_unused]] const ssize_t written = write(journal_.get(), record.data(), record.size());
  if (!attempt()) return false;
  moves_.push_back(move);
  if (!move.is_only_hidden) sources_.insert(move.from);
  return true;
}

const fs::path& UndoLog::store_in(const fs::path& folder) {
  const auto [entry, is_new] = stores_.try_emplace(folder);
  std::string name = folder / (std::string(kStorePrefix) + "XXXXXX");
  if (is_new && mkdtemp(name.data()) != nullptr) entry->second = name;
  return entry->second;
}

// Also in the store of another check, which may be running or have been killed.
bool UndoLog::is_in_store(const fs::path& path) const {
  const auto holds_it = [&](const auto& entry) {
    return !entry.second.empty() && is_within(path, entry.second);
  };
  return path.lexically_relative(working_folder_).native().starts_with(kStorePrefix) ||
         std::ranges::any_of(stores_, holds_it);
}

bool UndoLog::has_moved_into(const fs::path& path) const {
  const auto [first, end] = entries_within(renamed_to_, path);
  bool has_moved = first != end;
  for (fs::path above = path; !has_moved && above.has_relative_path(); above = above.parent_path())
    has_moved = renamed_to_.contains(above);
  return has_moved;
}

std::vector<FileNote> UndoLog::undo(const std::function<bool(const FileIdentity&)>& may_discard) {
  Restorer restorer(may_discard);
  for (; !moves_.empty(); moves_.pop_back()) {
    const Move& move = moves_.back();
    if (move.is_copy) {
      restorer.copy_back(move.to, move.from);
    } else {
      restorer.move_back(move.to, move.from, !move.is_only_hidden);
    }
  }
  journal_ = Descriptor();
  for (const auto& [folder, store] : std::exchange(stores_, {})) {
    if (!store.empty()) remove_store(store);
  }
  sources_.clear();
  renamed_to_.clear();
  return restorer.notes;
}

std::vector<FileNote> files_left_aside(const fs::path& working_folder) {
  std::vector<FileNote> notes;
  for (const fs::path& store : entries_of(working_folder)) {
    if (!store.filename().native().starts_with(kStorePrefix)) continue;
    const Descriptor lock(open((store / kJournal).c_str(), O_RDWR | O_CLOEXEC));
    if (lock.get() < 0 || (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)) continue;
    const size_t known = notes.size();
    std::ifstream journal(store / kJournal);
    for (std::string from, to; std::getline(journal, from, '\0') && std::getline(journal, to, '\0');) {
      // The folder may have been moved since, with its store.
      const size_t within = to.find(store.filename().native());
      if (within != std::string::npos) to = working_folder / to.substr(within);
      if (FileIdentity(to).exists()) notes.push_back({from, Fate::LeftAside, to});
    }
    if (notes.size() == known && journal.eof() && fs::file_size(store / kJournal) > 0) remove_store(store);
  }
  return notes;
}

}  // namespace detcheck
