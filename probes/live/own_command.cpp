#include "probes/live/own_command.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <tuple>

namespace detcheck {
namespace {

constexpr std::array kRelayed = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

// A terminal, a shell or a scheduler may signal all processes of a job, and then the command must not get the
// signal twice. This process is signalled along with them, and answers whether it has been.
[[noreturn]] void witness(int socket, const std::filesystem::path& folder) noexcept {
  prctl(PR_SET_NAME, "signal witness");  // So that `pkill detcheck` passes it over.
  dup2(socket, STDIN_FILENO);
  close_from(STDOUT_FILENO);
  for (int signal = 0; TEMP_FAILURE_RETRY(read(STDIN_FILENO, &signal, sizeof signal)) > 0;) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, signal);
    const timespec patience{.tv_nsec = 100'000'000};
    const bool has_come = sigtimedwait(&wanted, nullptr, &patience) == signal;
    send(STDIN_FILENO, &has_come, 1, MSG_NOSIGNAL);
  }
  std::error_code ignored;
  remove_all(folder, ignored);
  _exit(0);
}

std::vector<std::string> environment_with(const EnvironmentVariables& variables) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!variables.contains(std::string(text.substr(0, text.find('='))))) entries.emplace_back(text);
  }
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

}  // namespace

OwnCommand::OwnCommand(std::vector<std::string> command, const EnvironmentVariables& variables,
                       const std::filesystem::path& folder) {
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int signal : kRelayed) sigaddset(&signals, signal);
  sigaddset(&signals, SIGCHLD);
  std::signal(SIGCHLD, SIG_DFL);
  pthread_sigmask(SIG_BLOCK, &signals, &before);

  std::tie(end_, ends_writer_) = make_pipe();
  Descriptor witnesses_end;
  std::tie(witness_socket_, witnesses_end) = make_socket_pair();
  witness_ = checked(fork(), "start a process");
  if (witness_ == 0) witness(witnesses_end.get(), folder);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &before);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::vector<std::string> environment = environment_with(variables);
  if (const int error = posix_spawnp(&process_, command[0].c_str(), nullptr, &attributes,
                                     pointers_to(command).data(), pointers_to(environment).data())) {
    throw Error(fmt::format("cannot run `{}`: {}", command.front(), std::strerror(error)));
  }
  relay_ = std::thread([this, signals] { relay(signals); });
}

OwnCommand::~OwnCommand() {
  failure();
  witness_socket_ = Descriptor();
  TEMP_FAILURE_RETRY(waitpid(witness_, nullptr, 0));
}

const std::string& OwnCommand::failure() {
  if (relay_.joinable()) relay_.join();
  return failure_;
}

void OwnCommand::relay(const sigset_t& signals) {
  int status = 0;
  while (waitpid(process_, &status, WNOHANG) == 0) {
    siginfo_t sent{};
    // A thread that was started earlier may take the signal of a child's end.
    const timespec patience{.tv_sec = 1};
    const int signal = sigtimedwait(&signals, &sent, &patience);
    if (signal > 0 && signal != SIGCHLD && !was_sent_to_all(signal) && sent.si_pid != process_)
      kill(process_, signal);
  }
  failure_ = failure_of(status);
  ends_writer_ = Descriptor();
}

bool OwnCommand::was_sent_to_all(int signal) const {
  bool has_come = false;
  if (send(witness_socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL) > 0)
    TEMP_FAILURE_RETRY(recv(witness_socket_.get(), &has_come, 1, 0));
  return has_come;
}

}  // namespace detcheck
