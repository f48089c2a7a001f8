#include "probes/live/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "probes/live/files/seccomp.h"
#include "probes/live/shutdown.h"

namespace detcheck {
namespace {

constexpr int kSocket = 3;

// A number, and room for one descriptor.
struct Parcel {
  int number = 0;
  iovec data{&number, sizeof number};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

void send_number(int number, int descriptor = -1) {
  Parcel parcel{number};
  cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  *header = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  if (descriptor < 0) parcel.message.msg_controllen = 0;
  sendmsg(kSocket, &parcel.message, MSG_NOSIGNAL);
}

// Holding another run's socket would hide its end from that run's keeper.
void keep_only(int socket, int output) {
  const int moved_socket = fcntl(socket, F_DUPFD, kSocket + 1);
  const int moved_output = fcntl(output, F_DUPFD, kSocket + 1);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(moved_output, STDOUT_FILENO);
  dup2(moved_output, STDERR_FILENO);
  dup3(moved_socket, kSocket, O_CLOEXEC);
  close_from(kSocket + 1);
}

int spawn(std::vector<std::string> command, pid_t& process) {
  const std::vector<char*> words = pointers_to(command);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  return posix_spawnp(&process, words[0], nullptr, &attributes, words.data(), environ);
}

// Returns 0 if it did not start. The trap holds only the thread that sets it, so the keeper stays free.
pid_t start(const std::vector<std::string>& command, bool traps_file_calls) {
  pid_t process = 0;
  std::thread([&] {
    const Descriptor calls(traps_file_calls ? trap_file_calls() : -1);
    const int error = traps_file_calls && calls.get() < 0 ? errno : spawn(command, process);
    send_number(error, calls.get());
  }).join();
  return process;
}

// Returns once no process is left. The children of those that die become the keeper's own.
void reap(pid_t command, int signals) {
  std::array<pollfd, 2> watched = {{{signals, POLLIN}, {kSocket, POLLIN}}};
  for (bool kills = false;;) {
    if (kills) {
      for (const auto& [process, parent] : descendants_of(getpid())) kill(process, SIGKILL);
    }
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
      if (ended == command) send_number(status);
    }
    if (ended < 0) return;
    constexpr int kKillAgainMs = 50;
    TEMP_FAILURE_RETRY(poll(watched.data(), kills ? 1 : 2, kills ? kKillAgainMs : -1));
    for (signalfd_siginfo signal{}; read(signals, &signal, sizeof signal) > 0;) {
    }
    kills = kills || watched[1].revents != 0;
  }
}

}  // namespace

void keep(const std::vector<std::string>& command, const Launch& launch, const std::filesystem::path& folder,
          int socket, int output) noexcept {
  // Out of the terminal's reach, so that it outlives a Ctrl-C.
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  keep_only(socket, output);
  std::signal(SIGCHLD, SIG_DFL);
  // A scheduler that sends SIGTERM to every process of a job leaves it to detcheck to end the program.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&blocked, signal);
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
  for (const auto& [name, value] : launch.variables) setenv(name.c_str(), value.c_str(), 1);

  if (const pid_t process = start(command, launch.traps_file_calls)) {
    reap(process, signalfd(-1, &blocked, SFD_CLOEXEC | SFD_NONBLOCK));
    send_number(0);
  }
  for (char byte = 0; read(kSocket, &byte, 1) > 0;) {
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  _exit(0);
}

int receive_from_keeper(int socket, Descriptor* attached) {
  Parcel parcel;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &parcel.message, MSG_WAITALL | MSG_CMSG_CLOEXEC)) !=
      sizeof parcel.number)
    throw Error("the process that watches the command was killed");
  if (const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message); header != nullptr && attached != nullptr) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    *attached = Descriptor(descriptor);
  }
  return parcel.number;
}

}  // namespace detcheck
