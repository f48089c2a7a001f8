#include "cli/standard_streams.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "core/base/error.h"

namespace detcheck {
namespace {

int first_failure = 0;

}  // namespace

void print(std::string_view text) {
  const bool is_whole =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (!is_whole && first_failure == 0) first_failure = errno;
}

void print_note(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void print_error(std::string_view cause) { print_note("detcheck: error: " + std::string(cause) + "\n"); }

void require_printed() {
  if (first_failure != 0)
    throw Error(std::string("cannot write to standard output: ") + std::strerror(first_failure));
}

bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace detcheck
