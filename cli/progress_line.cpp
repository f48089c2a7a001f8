#include "cli/progress_line.h"

#include <fmt/format.h>
#include <unistd.h>

#include <utility>

#include "cli/terminal.h"
#include "reports/phrases.h"
#include "reports/printable.h"

namespace detcheck {

using namespace std::chrono_literals;

ProgressLine::ProgressLine(bool is_program, const Secrets& secrets)
    : is_program_(is_program),
      secrets_(secrets),
      on_terminal_(is_terminal(STDERR_FILENO)),
      due_(start_ + (on_terminal_ ? 500ms : 10s)) {}

void ProgressLine::show(const Progress& progress) {
  progress_ = progress;
  if (is_program_ && !progress.step) {
    pass_on_held(held_output_.size());
    due_ = start_;
  }
  redraw();
}

void ProgressLine::redraw() {
  if (Clock::now() < due_) return;
  for (const std::string& sentence : std::exchange(unsaid_, {})) say(sentence);
  const int64_t seconds = (Clock::now() - start_) / 1s;
  const std::string line = fmt::format(
      "{} {}: {}{} ({}:{:02})", progress_.is_trial ? "trial" : "run", progress_.run, progress_.purpose,
      progress_.step ? fmt::format(", step {}", *progress_.step) : "", seconds / 60, seconds % 60);
  print_note(on_terminal_ ? "\r\x1b[K" + line : "detcheck: " + line + "\n");
  is_drawn_ = on_terminal_;
  // A log gets a line ever more rarely, as the check goes on.
  due_ = Clock::now() + (on_terminal_ ? 100ms : 5s + (Clock::now() - start_) / 10);
}

void ProgressLine::say(const std::string& sentence) {
  erase();
  print_note("detcheck: " + printable(secrets_.masked(sentence)) + "\n");
}

void ProgressLine::announce(const Finding& finding) {
  if (finding.severity == Severity::Note || !announced_.insert(id_of(finding)).second) return;
  const std::string& source = finding.site.source;
  unsaid_.push_back(fmt::format("found {}: {}, {}{}first at step {}",
                                is_error(finding) ? "an error" : "a warning", headline(finding), source,
                                source.empty() ? "" : ", ", finding.step));
  if (is_program_) due_ = start_;
  redraw();
}

void ProgressLine::pass_on(std::string_view output) {
  constexpr size_t kMostHeld = 1 << 14;
  held_output_ += output;
  const size_t end = held_output_.find_last_of(held_output_.size() < kMostHeld ? "\r\n" : "\r\n ") + 1;
  pass_on_held(end == 0 && held_output_.size() >= kMostHeld ? held_output_.size() : end);
}

void ProgressLine::pass_on_held(size_t size) {
  if (size == 0) return;
  erase();
  const std::string text = secrets_.masked(held_output_.substr(0, size));
  held_output_.erase(0, size);
  print_note(text.ends_with('\n') || text.ends_with('\r') ? text : text + "\n");
  // The program's own progress bar has the line now.
  if (text.ends_with('\r') && on_terminal_) due_ = Clock::now() + 2s;
}

void ProgressLine::clear() {
  pass_on_held(held_output_.size());
  unsaid_.clear();
  erase();
}

void ProgressLine::erase() {
  if (std::exchange(is_drawn_, false)) print_note("\r\x1b[K");
}

}  // namespace detcheck
