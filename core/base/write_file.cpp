#include "core/base/write_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>

#include "core/base/error.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

// Sets errno if it fails.
bool write_parts(const fs::path& path, const std::vector<std::string_view>& parts, bool to_disk) {
  std::FILE* file = std::fopen(path.c_str(), "ab");
  if (file == nullptr) return false;
  const auto put = [&](std::string_view part) {
    return part.empty() || std::fwrite(part.data(), part.size(), 1, file) == 1;
  };
  const bool is_written =
      std::ranges::all_of(parts, put) && std::fflush(file) == 0 && (!to_disk || fdatasync(fileno(file)) == 0);
  return std::fclose(file) == 0 && is_written;
}

std::atomic<const char*> current_draft = nullptr;

struct Destination {
  fs::path target;
  fs::path draft;  // The target itself, if that is written in place.

  bool is_in_place() const { return draft == target; }
};

Destination destination_of(const fs::path& path) {
  std::error_code error;
  // Renaming would replace a pipe or a device, and would miss the file that /dev/stdout stands for.
  const fs::file_status status = fs::status(path, error);
  const bool is_link = fs::is_symlink(path, error);
  const bool is_stream = path.string().starts_with("/dev/") || path.string().starts_with("/proc/");
  if (fs::exists(status) ? !fs::is_regular_file(status) || (is_link && is_stream) : is_link)
    return {path, path};
  const fs::path target = is_link ? fs::canonical(path, error) : path;
  return {target, fmt::format("{}.{}.part", target.string(), getpid())};
}

[[noreturn]] void refuse(const fs::path& path, int error) {
  throw Error(fmt::format("{}: cannot write it: {}", path.string(), std::generic_category().message(error)));
}

// Makes and removes the first part of `path` that is missing, under another name if it is a folder. Only
// that tells: permissions are silent on quotas, the length of names and what a file system allows.
int error_of_making(fs::path path) {
  std::error_code error;
  while (path.has_relative_path() && path.has_parent_path() && !fs::exists(path.parent_path(), error)) {
    if (error) return error.value();
    path = path.parent_path().parent_path() / fmt::format("detcheck.{}.part", getpid());
  }
  if (!write_parts(path, {}, false)) return errno;
  fs::remove(path, error);
  return 0;
}

}  // namespace

Draft::Draft(fs::path path) : path_(std::move(path)), replaces_(would_replace_content(path_)) {
  const Destination to = destination_of(path_);
  target_ = to.target;
  draft_ = to.draft;
  std::error_code error;
  if (path_.has_parent_path()) fs::create_directories(path_.parent_path(), error);
  if (error) refuse(path_, error.value());
  if (to.is_in_place()) return;

  // Until it has the old file's mode and group, nobody else may read it.
  struct stat old {};
  const bool has_old = stat(target_.c_str(), &old) == 0;
  const int file = open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, has_old ? 0600 : 0666);
  if (file < 0) refuse(path_, errno);
  if (has_old && fchown(file, old.st_uid, old.st_gid) != 0) std::ignore = fchown(file, -1, old.st_gid);
  if (has_old) fchmod(file, old.st_mode);
  close(file);
  is_pending_ = true;
  current_draft = draft_.c_str();
}

Draft::~Draft() {
  const char* own = draft_.c_str();
  current_draft.compare_exchange_strong(own, nullptr);
  if (is_pending_) unlink(draft_.c_str());
}

void Draft::commit() {
  if (is_pending_ && std::rename(draft_.c_str(), target_.c_str()) != 0) refuse(path_, errno);
  is_pending_ = false;
}

void write_file(const fs::path& path, const std::vector<std::string_view>& parts) {
  Draft draft(path);
  if (!write_parts(draft.path(), parts, draft.replaces())) refuse(path, errno);
  draft.commit();
}

bool would_replace_content(const fs::path& path) {
  std::error_code missing;
  return !destination_of(path).is_in_place() && !fs::is_empty(path, missing) && !missing;
}

void require_writable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored) || !path.has_filename()) refuse(path, EISDIR);
  if (fs::exists(path, ignored) && access(path.c_str(), W_OK) != 0) refuse(path, errno);
  const Destination to = destination_of(path);
  if (const int error = to.is_in_place() ? 0 : error_of_making(to.draft)) refuse(path, error);
}

void require_writable_folder(const fs::path& folder) {
  if (const int error = error_of_making(destination_of(folder / "detcheck").draft)) refuse(folder, error);
}

void discard_draft() {
  if (const char* draft = current_draft.load()) unlink(draft);
}

}  // namespace detcheck
