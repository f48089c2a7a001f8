#include "probes/live/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <tuple>

#include "probes/live/keeper.h"

namespace detcheck {
namespace {

constexpr size_t kTailSize = 4000;

}  // namespace

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string failure_of(int status) {
  if (WIFSIGNALED(status))
    return fmt::format("the command was ended by signal {} ({})", WTERMSIG(status),
                       strsignal(WTERMSIG(status)));
  return status == 0 ? "" : fmt::format("the command exited with status {}", WEXITSTATUS(status));
}

Child::Child(const std::vector<std::string>& command,
             const std::function<Launch(const std::filesystem::path&)>& prepare) {
  try {
    start(command, prepare(folder()));
  } catch (...) {
    end();
    throw;
  }
}

Child::~Child() { end(); }

void Child::start(const std::vector<std::string>& command, const Launch& launch) {
  {
    Descriptor keepers_end;
    Descriptor written_end;
    std::tie(keeper_socket_, keepers_end) = make_socket_pair();
    std::tie(output_, written_end) = make_pipe();
    fcntl(output_.get(), F_SETFL, O_NONBLOCK);
    keeper_ = checked(fork(), "start a process");
    if (keeper_ == 0) keep(command, launch, folder(), keepers_end.get(), written_end.get());
  }
  if (const int error = receive_from_keeper(keeper_socket_.get(), &trapped_calls_); error != 0) {
    throw Error(fmt::format("cannot run `{}`: {}", command.front(), std::strerror(error)));
  }
}

void Child::end() {
  keeper_socket_ = Descriptor();
  if (keeper_ > 0) TEMP_FAILURE_RETRY(waitpid(keeper_, nullptr, 0));
}

std::string Child::read_output() {
  std::array<char, 1 << 16> bytes;
  const ssize_t size = read(output_.get(), bytes.data(), bytes.size());
  if (size == 0) output_ = Descriptor();
  if (size <= 0) return "";
  tail_.append(bytes.data(), size);
  if (tail_.size() > kTailSize) tail_.erase(0, tail_.size() - kTailSize);
  return {bytes.data(), static_cast<size_t>(size)};
}

// It begins with a whole line, or at least a whole word: part of a secret would not be masked.
std::string Child::last_output() const {
  if (tail_.size() < kTailSize) return tail_;
  size_t cut = tail_.find('\n');
  if (cut >= kTailSize - 1) cut = tail_.find_first_of(" \t\r\n");
  return cut != std::string::npos ? tail_.substr(cut + 1) : "";
}

void Child::read_status() {
  const int status = receive_from_keeper(keeper_socket_.get());
  if (failure_) {
    is_gone_ = true;
  } else {
    failure_ = failure_of(status);
  }
}

void Child::kill() { send(keeper_socket_.get(), "k", 1, MSG_NOSIGNAL); }

}  // namespace detcheck
