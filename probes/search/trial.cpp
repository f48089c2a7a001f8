#include "probes/search/trial.h"

#include <algorithm>

#include "probes/checks/round.h"
#include "probes/checks/search.h"

namespace detcheck {

Report check_briefly(Target& target, const CheckOptions& options) {
  Runner runner(target, options);
  const Round round = play_round(runner, {});
  Report report{.runs = round.runs,
                .findings = round.findings,
                .divergence = round.divergence,
                .inconclusive = round.flaw,
                .last_output = round.last_output,
                .failure = round.failure};
  for (const Culprit& culprit : round.culprits) report.findings.push_back(finding_of(culprit));
  if (round.divergence && round.flaw.empty() && std::ranges::none_of(round.culprits, is_fault)) {
    report.findings.push_back(unexplained(*round.divergence));
  }
  runner.complete(report);
  return report;
}

CheckOptions for_trials(CheckOptions options) {
  options.progress = nullptr;
  options.max_runs.reset();
  options.settings.list_launches = false;
  options.writes_reproducers = false;
  return options;
}

bool shows(const Report& report, const Finding& fault) {
  return std::ranges::any_of(report.findings, [&](const Finding& finding) {
    return is_error(finding) && finding.kind == fault.kind && finding.site.node == fault.site.node &&
           finding.site.phase == fault.site.phase;
  });
}

}  // namespace detcheck
