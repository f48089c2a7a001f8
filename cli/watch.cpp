#include "probes/checks/watch/watch.h"

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "probes/live/live_job.h"
#include "reports/printable.h"

namespace detcheck {

int watch_command(const Arguments& arguments) {
  if (arguments.program.empty() || !arguments.files.empty())
    throw Error("give the job after `--`: `detcheck watch -- python train.py`");
  const Output output(arguments);
  const auto say = [&](const std::string& sentence) {
    print_note("detcheck: " + printable(output.secrets().masked(sentence)) + "\n");
  };
  const Severity least_to_stop = arguments.fail_on == "warning" ? Severity::Warning : Severity::Error;
  const WatchOptions options{
      .out = arguments.out,
      .most_capsule_bytes = arguments.capsule_size,
      .stops =
          [&](const Finding& one) {
            return arguments.stop && one.severity <= least_to_stop && !output.allows(one);
          },
      .on_report =
          [&](const Report& so_far, const std::vector<Finding>& findings) {
            try {
              output.update(so_far, findings);
            } catch (const Error& error) {
              say(std::string(error.what()) + "; the job goes on");
            }
          },
      .on_refusal = [&](const std::string& reason) { say(reason + "; the job goes on unwatched"); }};
  const Report report = watch_job(*start_job(arguments.program), options);
  try {
    return output.deliver(report);
  } catch (const Error& error) {
    print_error(printable(error.what()));
    const bool has_failed = output.labelled(report, arguments).verdict() == Verdict::Fail;
    return has_failed && arguments.fail_on != "never" ? kExitFail : kExitCannotTell;
  }
}

}  // namespace detcheck
