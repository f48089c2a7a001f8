#include "probes/live/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

#include "probes/live/keeper.h"

namespace detcheck {
namespace {

constexpr size_t kTailSize = 4000;

int receive_number(int socket) {
  int number = 0;
  if (TEMP_FAILURE_RETRY(recv(socket, &number, sizeof number, MSG_WAITALL)) != sizeof number) {
    throw Error("the process that watches the command was killed");
  }
  return number;
}

}  // namespace

Child::Child(const std::vector<std::string>& command,
             const std::function<Variables(const std::filesystem::path&)>& prepare) {
  try {
    start(command, prepare(folder()));
  } catch (...) {
    end();
    throw;
  }
}

Child::~Child() { end(); }

void Child::start(const std::vector<std::string>& command, const Variables& variables) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
  keeper_socket_ = Descriptor(ends[0]);
  {
    const Descriptor keepers_end(ends[1]);
    checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
    output_ = Descriptor(ends[0]);
    const Descriptor written_end(ends[1]);
    fcntl(output_.get(), F_SETFL, O_NONBLOCK);
    keeper_ = checked(fork(), "start a process");
    if (keeper_ == 0) keep(command, variables, folder(), keepers_end.get(), written_end.get());
  }
  if (const int error = receive_number(keeper_socket_.get()); error != 0) {
    throw Error(fmt::format("cannot run `{}`: {}", command.front(), std::strerror(error)));
  }
}

void Child::end() {
  keeper_socket_ = Descriptor();
  if (keeper_ > 0) TEMP_FAILURE_RETRY(waitpid(keeper_, nullptr, 0));
}

bool Child::read_output() {
  std::array<char, 1 << 16> bytes;
  const ssize_t size = read(output_.get(), bytes.data(), bytes.size());
  if (size == 0) output_ = Descriptor();
  if (size <= 0) return false;
  tail_.append(bytes.data(), size);
  if (tail_.size() > kTailSize) tail_.erase(0, tail_.size() - kTailSize);
  return true;
}

std::string Child::last_output() const {
  const size_t first_break = tail_.find('\n');
  const bool starts_mid_line = tail_.size() == kTailSize && first_break < kTailSize - 1;
  return starts_mid_line ? tail_.substr(first_break + 1) : tail_;
}

std::string Child::wait() {
  const int status = receive_number(keeper_socket_.get());
  while (read_output()) {
  }
  if (WIFSIGNALED(status)) {
    return fmt::format("the command was ended by signal {} ({})", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
  }
  return status == 0 ? "" : fmt::format("the command exited with status {}", WEXITSTATUS(status));
}

void Child::kill() { send(keeper_socket_.get(), "k", 1, MSG_NOSIGNAL); }

}  // namespace detcheck
