#include "cli/check.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>

#include "cli/devices.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "probes/live/live_target.h"
#include "reports/phrases.h"

namespace detcheck {
namespace {

void run_shell(const std::string& command) {
  const int status = std::system(command.c_str());
  // While the shell ran, a Ctrl-C went to it alone.
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) std::raise(SIGINT);
  if (status != 0) throw Error(fmt::format("--before-each failed: {}", command));
}

bool is_real_job(const Arguments& arguments) {
  return arguments.in_place || (arguments.command == "record" && !arguments.steps);
}

}  // namespace

Check::Check(const Arguments& arguments)
    : arguments_(arguments),
      output_(arguments),
      progress_(!arguments.program.empty(), output_.secrets()),
      left_aside_(files_left_aside(std::filesystem::current_path())) {
  for (const FileNote& note : left_aside_) progress_.say(file_note_in_words(note));
  if (!arguments.program.empty() && !is_real_job(arguments)) guard_.emplace(arguments.out, arguments.words);
  defer_interrupts();
}

CheckOptions Check::options_of(const Arguments& arguments) {
  CheckOptions options{.settings = {.side = {.threads = arguments.threads, .isa = arguments.isa},
                                    .steps = arguments.steps,
                                    .ops_from_step = arguments.from_step,
                                    .list_launches = arguments.command != "record"},
                       .runs = arguments.runs,
                       .verify = !arguments.no_verify,
                       .provoke = !arguments.no_provoke,
                       .bitwise = arguments.bitwise,
                       .needs_all_ranks = arguments.command != "record",
                       .max_runs = arguments.max_runs,
                       .out = arguments.out,
                       .progress = [this](const Progress& now) { progress_.show(now); },
                       .on_finding =
                           [this](const Finding& finding) {
                             if (!output_.allows(finding)) progress_.announce(finding);
                           }};
  if (!arguments.device.empty()) set_on_side(options.settings.side, {"device", arguments.device});
  if (!arguments.kernels.empty()) set_on_side(options.settings.side, {"kernels", arguments.kernels});
  if (!arguments.before_each.empty())
    options.before_each = [command = arguments.before_each] { run_shell(command); };
  return options;
}

std::unique_ptr<Target> Check::open_target(const Arguments& arguments,
                                           const std::vector<Assignment>& changes) {
  if (arguments.program.empty()) return open_model(read_document(arguments, changes));
  if (!changes.empty()) throw Error(fmt::format("a program has no key `{}` to set", changes[0].key));
  return open_program(arguments.program);
}

std::unique_ptr<Target> Check::open_program(std::vector<std::string> command, bool puts_files_back) {
  require_one_target(arguments_);
  for (const Assignment& assignment : assignments_of("--set", arguments_.set))
    throw Error(fmt::format("a program has no key `{}` to set", assignment.key));
  if (current_cluster() != nullptr) {
    throw Error("under mpirun, the target must be a model file; put a program's own launcher after `--`");
  }
  ProgramOptions options{.guard = guard_ ? &*guard_ : nullptr,
                         .puts_files_back = puts_files_back,
                         .timeout = arguments_.timeout,
                         .on_wait = [this] { progress_.redraw(); }};
  if (arguments_.show_output) options.on_output = [this](std::string_view text) { progress_.pass_on(text); };
  return make_live_target(std::move(command), std::move(options));
}

Report Check::report_of(const std::function<Report()>& make) {
  Report report;
  try {
    report = make();
  } catch (const NoMoreRuns& end) {
    report.inconclusive = fmt::format("{} ended the check before it had a result", end.cause);
  } catch (const Error&) {
    // An interrupt may also have reached --before-each, or left a checkpoint unwritten.
    if (interrupts() == 0) throw;
  }
  progress_.clear();
  if (interrupts() > 0) report.inconclusive = kInterrupted;
  report.files = std::exchange(left_aside_, {});
  if (guard_) guard_->add_to(report);
  return report;
}

}  // namespace detcheck
