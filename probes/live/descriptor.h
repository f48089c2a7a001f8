#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <utility>

#include "core/base/error.h"

namespace detcheck {

// Passes on the result of a system call, or throws Error if it failed.
template <class Result>
Result checked(Result result, const char* purpose) {
  if (result < 0) throw Error(std::string("cannot ") + purpose + ": " + std::strerror(errno));
  return result;
}

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  // Negative once it is closed, which poll() passes over.
  int get() const { return number_; }

 private:
  int number_;
};

// A Unix socket of this type, such as SOCK_STREAM. Throws Error.
Descriptor listen_at(const std::string& path, int type);
Descriptor accept_from(const Descriptor& listener);

// Both throw Error. A pipe's first end is the one to read.
std::pair<Descriptor, Descriptor> make_pipe();
std::pair<Descriptor, Descriptor> make_socket_pair();

// This descriptor and all higher ones.
void close_from(int lowest);

}  // namespace detcheck
