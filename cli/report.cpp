#include "cli/commands.h"
#include "cli/output.h"
#include "probes/checks/checks.h"
#include "probes/checks/watch/watch.h"
#include "probes/trace/trace_file.h"
#include "probes/trace/trace_folder.h"
#include "reports/formats.h"

namespace detcheck {

int report_command(const Arguments& arguments) {
  const Output output(arguments);
  Reports reports;
  for (const std::string& file : arguments.files) {
    if (!traces_in(file).empty() || is_trace(file)) {
      Arguments own = arguments;
      own.files = {file};
      reports.push_back(output.labelled(report_on_traces(file), own));
      continue;
    }
    for (Report& report : read_reports(file)) {
      if (arguments.fail_on == "warning") report.fails_on = Severity::Warning;
      if (arguments.fail_on == "error") report.fails_on = Severity::Error;
      reports.push_back(std::move(report));
    }
  }
  return output.publish(join_watched(std::move(reports)));
}

}  // namespace detcheck
