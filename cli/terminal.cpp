#include "cli/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <initializer_list>
#include <string>
#include <tuple>

#include "core/base/error.h"
#include "core/base/folders.h"
#include "core/base/write_file.h"

namespace detcheck {
namespace {

int first_failure = 0;

// A child would inherit SIG_IGN, but not a handler.
void do_nothing(int /*signal*/) {}

std::atomic<bool> is_deferred = false;
std::atomic<int> last_signal = 0;
std::atomic<time_t> patient_until = 0;

void say(std::string_view message) { std::ignore = write(STDERR_FILENO, message.data(), message.size()); }

// Dying of the signal itself lets a shell stop the script round it.
void die_of(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_interrupt(int signal) {
  const int old_errno = errno;
  last_signal = signal;
  const int count = ++interrupt_count;
  if (is_deferred && count == 1) {
    say("\ndetcheck: interrupted; ending the run, and reporting what was found. Interrupt again not to "
        "wait\n");
  } else if (is_deferred && count == 2) {
    // Putting files back takes a moment, however often the user presses the keys.
    patient_until = std::time(nullptr) + 3;
  } else if (std::time(nullptr) >= patient_until) {
    discard_draft();
    discard_scratch_folders();
    say("\ndetcheck: interrupted, so there is no verdict\n");
    die_of(signal);
  }
  errno = old_errno;
}

// What `nohup` or a shell has set aside stays so.
void handle(int signal, void (*handler)(int)) {
  if (std::signal(signal, handler) == SIG_IGN) std::signal(signal, SIG_IGN);
}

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

void handle_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) handle(signal, on_interrupt);
  for (const int signal : {SIGPIPE, SIGXFSZ}) handle(signal, do_nothing);
}

void defer_interrupts() { is_deferred = true; }

void die_if_interrupted() {
  if (last_signal != 0) die_of(last_signal);
}

}  // namespace detcheck
