#include "probes/live/files/interception.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <map>

#include "core/base/folders.h"
#include "probes/live/files/identity.h"
#include "probes/live/files/seccomp.h"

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

Interception::~Interception() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Interception::prepare(const std::filesystem::path& folder, Launch& launch) {
  static const bool can_trap = can_trap_file_calls();
  launch.traps_file_calls = is_trap_ = can_trap;
  launch.variables.emplace("DETCHECK_GUARDS_FILES", "1");
  if (is_trap_) return;
  guard_.note_gap(
      "what the program did to files without the C library, as a static binary does: this system refuses "
      "seccomp's notifications, so such files were not put back");
  calls_ = listen_at(folder / "files", SOCK_SEQPACKET);
  launch.variables[kFileSocketVariable] = folder / "files";
  // The loader splits its list at spaces, and the folder's path is the more likely to have none.
  create_symlink(installed_part("detcheck-file-calls.so"), folder / "file-calls.so");
  const char* others = std::getenv("LD_PRELOAD");
  launch.variables["LD_PRELOAD"] =
      fmt::format("{} {}", others != nullptr ? others : "", (folder / "file-calls.so").string());
}

void Interception::start(Descriptor trapped_calls) {
  if (is_trap_) calls_ = std::move(trapped_calls);
  stop_ = Descriptor(checked(eventfd(0, EFD_CLOEXEC), "make an event"));
  thread_ = std::thread([this] { serve(); });
}

void Interception::serve() {
  std::array<pollfd, 3> watched = {
      {{stop_.get(), POLLIN}, {guard_.events(), POLLIN}, {calls_.get(), POLLIN}}};
  while (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)) > 0 && watched[0].revents == 0) {
    if (watched[1].revents != 0) guard_.take_events();
    if ((watched[2].revents & POLLIN) == 0) {
      // The trap hangs up once the last process has gone.
      if (watched[2].revents != 0) watched[2].fd = -1;
    } else if (is_trap_) {
      answer_trapped_call(calls_.get(), [this](const FileCall* call) { return answer(call); });
    } else {
      const Descriptor caller(accept4(calls_.get(), nullptr, nullptr, SOCK_CLOEXEC));
      // The caller may have been stopped between connecting and sending.
      std::array<pollfd, 2> ready = {{watched[0], {caller.get(), POLLIN}}};
      constexpr int kPatienceMs = 2000;
      TEMP_FAILURE_RETRY(poll(ready.data(), ready.size(), kPatienceMs));
      if (FileCall call; recv(caller.get(), &call, sizeof call, MSG_DONTWAIT) == sizeof call) {
        const int reply = answer(&call);
        send(caller.get(), &reply, sizeof reply, MSG_NOSIGNAL);
      }
    }
  }
}

int Interception::answer(const FileCall* call) {
  if (call != nullptr) return guard_.answer(*call);
  guard_.note_gap("what the program did to files from a process whose memory detcheck may not read");
  return kLetThrough;
}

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
