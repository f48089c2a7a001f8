#include "probes/live/keeper.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <fstream>
#include <sstream>

namespace detcheck {
namespace {

constexpr int kSocket = 3;

void send_number(int number) { send(kSocket, &number, sizeof number, MSG_NOSIGNAL); }

// Holding another run's socket would hide its end from that run's keeper.
void keep_only(int socket, int output) {
  const int moved_socket = fcntl(socket, F_DUPFD, kSocket + 1);
  const int moved_output = fcntl(output, F_DUPFD, kSocket + 1);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(moved_output, STDOUT_FILENO);
  dup2(moved_output, STDERR_FILENO);
  dup3(moved_socket, kSocket, O_CLOEXEC);
  closefrom(kSocket + 1);
}

int spawn(std::vector<std::string> command, pid_t& process) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  return posix_spawnp(&process, words[0], nullptr, &attributes, words.data(), environ);
}

pid_t parent_of(pid_t process) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line, '\0');
  std::istringstream after_name(line.substr(line.rfind(')') + 1));
  char state = 0;
  pid_t parent = 0;
  after_name >> state >> parent;
  return parent;
}

// The children of those that die become the keeper's own, and are killed in the next round.
void kill_descendants() {
  do {
    const std::unique_ptr<DIR, int (*)(DIR*)> processes(opendir("/proc"), closedir);
    while (const dirent* entry = readdir(processes.get())) {
      const pid_t process = std::atoi(entry->d_name);
      if (process > 0 && parent_of(process) == getpid()) kill(process, SIGKILL);
    }
  } while (waitpid(-1, nullptr, 0) > 0);
}

// Its wait status, or that of a killed process if detcheck wants it ended first.
int await(pid_t command, int signals) {
  std::array<pollfd, 2> watched = {{{signals, POLLIN}, {kSocket, POLLIN}}};
  while (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)) > 0 && watched[1].revents == 0) {
    signalfd_siginfo signal{};
    if (read(signals, &signal, sizeof signal) < 0 || signal.ssi_signo != SIGCHLD) break;
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == command) return status;
    }
  }
  return SIGKILL;
}

}  // namespace

void keep(const std::vector<std::string>& command, const Child::Variables& variables,
          const std::filesystem::path& folder, int socket, int output) noexcept {
  // Out of the terminal's reach, so that it outlives a Ctrl-C.
  setsid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  keep_only(socket, output);
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&handled, signal);
  sigprocmask(SIG_BLOCK, &handled, nullptr);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);

  pid_t process = 0;
  const int error = spawn(command, process);
  send_number(error);
  if (error == 0) {
    const int status = await(process, signalfd(-1, &handled, SFD_CLOEXEC));
    kill_descendants();
    send_number(status);
  }
  for (char byte = 0; read(kSocket, &byte, 1) > 0;) {
  }
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);
  _exit(0);
}

}  // namespace detcheck
