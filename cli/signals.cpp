#include "cli/signals.h"

#include <unistd.h>

#include <csignal>
#include <initializer_list>
#include <string_view>

#include "core/scratch_folder.h"
#include "core/write_file.h"

namespace detcheck {
namespace {

// A child would inherit SIG_IGN, but not a handler.
void do_nothing(int /*signal*/) {}

// Dying of the signal itself lets a shell stop the script round it.
void stop(int signal) {
  constexpr std::string_view kMessage = "\ndetcheck: interrupted, so there is no verdict\n";
  discard_draft();
  discard_scratch_folders();
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// What `nohup` or a shell has set aside stays so.
void handle(int signal, void (*handler)(int)) {
  if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);
}

}  // namespace

void handle_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) handle(signal, stop);
  for (const int signal : {SIGPIPE, SIGXFSZ}) handle(signal, do_nothing);
}

}  // namespace detcheck
