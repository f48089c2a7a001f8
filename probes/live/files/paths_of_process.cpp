#include <map>

#include "probes/live/files/paths_of_process.h"

#include <fmt/format.h>
#include <unistd.h>

#include "probes/live/files/identity.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;

// The descriptor that a path such as /dev/stdout or /proc/self/fd/3 stands for, or "".
std::string descriptor_named(const fs::path& path) {
  const std::map<fs::path, std::string> standard = {
      {"/dev/stdin", "0"}, {"/dev/stdout", "1"}, {"/dev/stderr", "2"}};
  if (standard.contains(path)) return standard.at(path);
  const bool is_own = path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd";
  return is_own ? path.filename().string() : "";
}

bool is_special(const fs::path& path) {
  const fs::path plain = path.lexically_normal();
  return is_within(plain, "/proc") || is_within(plain, "/sys") ||
         (is_within(plain, "/dev") && !is_within(plain, "/dev/shm"));
}

}  // namespace

ResolvedPath resolve_for(int process, const FileCall::Path& path, bool follows_links) {
  const fs::path own = fmt::format("/proc/{}", process);
  // detcheck acts for the process, so it must have no more rights than the process has.
  if (struct stat status{}; stat(own.c_str(), &status) != 0 || status.st_uid != geteuid())
    return {.is_out_of_reach = true};
  fs::path folder = path.descriptor == AT_FDCWD ? own / "cwd" : own / "fd" / std::to_string(path.descriptor);
  fs::path name = path.name.data();
  std::error_code error;
  if (name.empty()) name = fs::read_symlink(folder, error);
  if (!name.has_filename()) name = name.parent_path();

  for (int links = 0; links < kMostLinks; ++links) {
    if (const std::string number = descriptor_named(name); follows_links && !number.empty()) {
      // The call reaches the file through the descriptor, whatever becomes of its name.
      name = fs::read_symlink(own / "fd" / number, error);
      return {.path = FileIdentity(name).is_file() && name.is_absolute() ? name : "", .is_held_open = true};
    }
    if (is_special(name) || !name.has_filename() || name.filename() == "." || name.filename() == "..") break;
    const fs::path as_seen = name.is_absolute() ? own / "root" / name.relative_path() : folder / name;
    folder = fs::canonical(as_seen.parent_path(), error);
    if (error || !fs::equivalent(folder, as_seen.parent_path(), error))
      return {.is_out_of_reach = error == std::errc::permission_denied || FileIdentity(as_seen).exists()};
    const fs::path resolved = folder / name.filename();
    if (is_special(resolved)) break;
    if (!follows_links || !FileIdentity(resolved).is_link()) return {resolved};
    name = fs::read_symlink(resolved, error);
  }
  return {};
}

bool is_writing(int process, const fs::path& path) {
  std::error_code error;
  for (fs::directory_iterator entry(fmt::format("/proc/{}/fd", process), error), end; entry != end;
       entry.increment(error)) {
    const bool can_write =
        (entry->symlink_status(error).permissions() & fs::perms::owner_write) != fs::perms::none;
    if (can_write && fs::equivalent(*entry, path, error)) return true;
  }
  return false;
}

}  // namespace detcheck
