#include "cli/commands.h"
#include "cli/output.h"
#include "probes/checks/checks.h"

namespace detcheck {

int diff_command(const Arguments& arguments) {
  const Output output(arguments);
  Report report = diff_traces(arguments.files[0], arguments.files[1]);
  for (Finding& finding : report.findings) {
    if (arguments.bitwise && finding.kind == FindingKind::Mismatch) finding.severity = Severity::Error;
  }
  return output.deliver(std::move(report));
}

}  // namespace detcheck
