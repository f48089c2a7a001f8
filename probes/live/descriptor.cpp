#include "probes/live/descriptor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>

namespace detcheck {

Descriptor listen_at(const std::string& path, int type) {
  sockaddr_un address{AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    throw Error(fmt::format("{} is too long a path for a socket; set TMPDIR to a shorter one", path));
  }
  path.copy(address.sun_path, path.size());
  Descriptor listener(checked(socket(AF_UNIX, type | SOCK_CLOEXEC, 0), "make a socket"));
  checked(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "name a socket");
  checked(listen(listener.get(), SOMAXCONN), "listen on a socket");
  return listener;
}

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor(checked(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept a process"));
}

std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::pair<Descriptor, Descriptor> make_socket_pair() {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "make a socket");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// `closefrom` needs glibc 2.34, and this call Linux 5.9.
void close_from(int lowest) {
  constexpr int kCloseRange = 436;
  if (syscall(kCloseRange, lowest, ~0U, 0) == 0) return;
  for (int descriptor = getdtablesize() - 1; descriptor >= lowest; --descriptor) close(descriptor);
}

}  // namespace detcheck
