#include "cli/progress_line.h"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "cli/standard_streams.h"

namespace detcheck {

using namespace std::chrono_literals;

ProgressLine::ProgressLine(bool live)
    : live_(live),
      on_terminal_(is_terminal(STDERR_FILENO)),
      due_(Clock::now() + (on_terminal_ ? 500ms : 10s)) {}

void ProgressLine::show(const Progress& progress) {
  const bool urgent = live_ && !progress.step;
  if (!urgent && Clock::now() < due_) return;
  const std::string_view noun = progress.is_trial ? "trial" : "run";
  if (on_terminal_) {
    const std::string step = progress.step ? fmt::format(", step {}", *progress.step) : "";
    print_note(fmt::format("\r\x1b[K{} {}: {}{}", noun, progress.run, progress.purpose, step));
    drawn_ = true;
    due_ = Clock::now() + 100ms;
  } else if (progress.run != announced_ && (progress.run > announced_ || !progress.step)) {
    announced_ = progress.run;
    print_note(fmt::format("detcheck: {} {}: {}\n", noun, progress.run, progress.purpose));
  }
}

void ProgressLine::clear() {
  if (std::exchange(drawn_, false)) print_note("\r\x1b[K");
}

}  // namespace detcheck
