#include "probes/bisect/trial.h"

#include <algorithm>

#include "core/base/error.h"
#include "probes/bisect/schedules.h"
#include "probes/checks/determinism/compared_runs.h"
#include "probes/checks/determinism/search.h"
#include "probes/checks/figures/figure_collector.h"

namespace detcheck {

Report check_briefly(Target& target, const CheckOptions& options) {
  RunLauncher launcher(target, options, std::make_unique<FigureCollector>());
  const ComparedRuns compared = make_compared_runs(launcher, {});
  Report report{.runs = compared.runs,
                .findings = compared.findings,
                .divergence = compared.divergence,
                .inconclusive = compared.flaw,
                .last_output = compared.last_output,
                .failure = compared.failure};
  for (const Culprit& culprit : compared.culprits) report.findings.push_back(finding_of(culprit));
  if (compared.divergence && compared.flaw.empty() && std::ranges::none_of(compared.culprits, is_fault)) {
    report.findings.push_back(unexplained(*compared.divergence));
  }
  launcher.complete(report);
  explore_schedules(target, options, false, report);
  return report;
}

CheckOptions for_trials(CheckOptions options) {
  options.progress = nullptr;
  options.on_finding = nullptr;
  options.max_runs.reset();
  options.settings.list_launches = false;
  options.writes_reproducers = false;
  return options;
}

bool is_same_fault(const Finding& a, const Finding& b) {
  if (!is_error(a) || a.kind != b.kind) return false;
  if (a.kind == FindingKind::Race) return a.tensors == b.tensors;
  // The reductions of all parameters are one cause.
  const bool is_one_pin = a.site.phase == Phase::Reduce && a.site.pin == b.site.pin && a.site.pin;
  return a.site.phase == b.site.phase && (a.site.node == b.site.node || is_one_pin);
}

bool shows(const Report& report, const Finding& fault) {
  return std::ranges::any_of(report.findings,
                             [&](const Finding& finding) { return is_same_fault(finding, fault); });
}

bool has_error(const Report& report) { return std::ranges::any_of(report.findings, is_error); }

std::vector<Finding> errors_beyond(const Report& report, const Report& other) {
  std::vector<Finding> errors = report.findings;
  std::erase_if(errors, [&](const Finding& finding) { return !is_error(finding) || shows(other, finding); });
  return errors;
}

TrialResult result_of(const Report& trial, const std::vector<Finding>& faults, const Report& sound) {
  for (const Finding& error : errors_beyond(trial, sound)) {
    if (std::ranges::count(faults, error.kind, &Finding::kind) > 0) return TrialResult::Fails;
  }
  return trial.inconclusive.empty() ? TrialResult::Passes : TrialResult::Unknown;
}

Report Trials::make(const std::function<Report()>& check) {
  ++count_;
  if (progress_) progress_({count_, "bisecting", std::nullopt, true});
  try {
    Report report = check();
    stop_if_interrupted();
    return report;
  } catch (const Error& error) {
    return {.inconclusive = error.what()};
  }
}

std::vector<std::string> names_of(const Subset& set, const std::vector<std::string>& names) {
  std::vector<std::string> chosen(set.size());
  std::ranges::transform(set, chosen.begin(), [&](size_t item) { return names[item]; });
  return chosen;
}

void add_sets(Report& report, const std::vector<Subset>& sets, const std::vector<std::string>& names,
              Bisection bisection) {
  for (const Subset& set : sets) {
    (&set == sets.data() ? report.minimal : bisection.others.emplace_back()) = names_of(set, names);
  }
  bisection.candidates = std::ssize(names);
  report.bisection = std::move(bisection);
}

}  // namespace detcheck
