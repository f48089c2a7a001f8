#include "probes/live/files/interception.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "core/base/installed_part.h"
#include "probes/live/files/seccomp.h"

namespace detcheck {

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

}  // namespace detcheck
