#include "probes/checks/resume/resume.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "probes/checks/determinism/leftovers.h"
#include "probes/checks/resume/causes.h"

namespace detcheck {
namespace {

bool has_restart(const Alignment& pair) {
  for (size_t step = 0; step < pair.length(); ++step) {
    if (pair.restarts_at(step)) return true;
  }
  return pair.offset > 0;
}

class ResumeCheck {
 public:
  ResumeCheck(Target& whole, const CheckOptions& options)
      : launcher_(whole, options), can_(whole.abilities()) {}

  Report run(const std::function<std::unique_ptr<Target>()>& open_resumed) {
    try {
      compare(open_resumed);
    } catch (const NoMoreRuns&) {
      report_.inconclusive = "--max-runs is too low to compare the runs and to show that the first repeats";
    }
    launcher_.complete(report_);
    return report_;
  }

 private:
  // A program's checkpoints may not outlast a second try, so its ops are probed in the first.
  RunSettings settings_with(const Pins& pins) const {
    RunSettings settings =
        launcher_.settings(can_.sees_all_values ? ProbeLevel::Gradients : ProbeLevel::Ops, pins);
    settings.probes_all_state = true;
    return settings;
  }

  // False if the run cannot be used.
  bool record(Target* target, std::string_view purpose, HistoryWatcher& watcher) {
    const RunSettings settings = settings_with({});
    WatchedRun run = launcher_.start(settings, purpose, target);
    events_.push_back(run.reread());
    run.add(watcher);
    run.read_all();
    launcher_.count(run);
    report_.runs.push_back(run.summary());
    outcomes_.push_back(run.outcome());
    report_.findings.insert(report_.findings.end(), run.invalid().begin(), run.invalid().end());
    if (const std::string flaw = flaw_of(run, settings); !flaw.empty()) {
      report_.inconclusive = fmt::format("in {}, {}", purpose, flaw);
      report_.last_output = run.outcome().last_output;
    }
    return report_.inconclusive.empty();
  }

  void compare(const std::function<std::unique_ptr<Target>()>& open_resumed) {
    HistoryWatcher first;
    HistoryWatcher second;
    if (!record(nullptr, "the uninterrupted run", first)) return;
    const std::unique_ptr<Target> resumed = open_resumed();
    if (!record(resumed.get(), "the resumed run", second)) return;
    const Histories& whole = first.finish(can_.sees_all_values);
    Judgement worst;
    Alignment worst_pair;
    bool has_restarted = false;
    bool reaches_end = false;
    for (const auto& [stream, history] : second.finish(can_.sees_all_values)) {
      const Alignment pair =
          !can_.has_stable_names
              ? align(whole, stream, history)
              : Alignment{stream, &whole.at(stream), &history,
                          static_cast<size_t>(history.first_step - whole.at(stream).first_step)};
      has_restarted = has_restarted || has_restart(pair);
      if (!can_.has_stable_names && stream == 0)
        report_.runs[1].first_step = static_cast<int64_t>(pair.offset - pair.warm_up);
      reaches_end = reaches_end || pair.offset + pair.length() == pair.whole->steps.size();
      const auto twin =
          std::ranges::find_if(whole, [&](const auto& entry) { return &entry.second == pair.whole; });
      const Judgement one =
          judge(pair, {events_[0].get(), events_[1].get(), twin->first}, !can_.sees_all_values);
      if (one.findings.empty() || (!worst.findings.empty() && rank_of(worst) <= rank_of(one))) continue;
      worst = one;
      worst_pair = pair;
    }
    if (worst.may_be_generator && launcher_.options().verify)
      test_generators(*resumed, whole, worst_pair, worst);
    if (!worst.findings.empty() && (worst.is_direct || repeats(whole, worst.findings[0].step))) {
      for (Finding& finding : worst.findings)
        report_.findings.push_back(with_saved_names(std::move(finding)));
      if (is_error(report_.findings.back())) report_.divergence = {report_.findings.back().step};
    } else if (worst.findings.empty() && !has_restarted) {
      report_.inconclusive =
          "the resumed run trained from step 0 and loaded no state on the way, so no resume was tested";
    } else if (!reaches_end) {
      report_.coverage.not_seen.insert(
          "the last steps of the uninterrupted run, which the resumed one did not make");
    }
  }

  // Another rank's lost state or other batch reaches this one through a collective.
  static std::tuple<Severity, int64_t, bool> rank_of(const Judgement& judgement) {
    const Finding& finding = judgement.findings[0];
    return {finding.severity, finding.step, finding.site.source.empty()};
  }

  Finding with_saved_names(Finding finding) const {
    const std::map<std::string, std::string>& keys = outcomes_[0].saved_as;
    const auto rename = [&](std::string& name) {
      if (const auto key = keys.find(name); key != keys.end() && !name.ends_with(key->second))
        name = fmt::format("{} (in {})", key->second, name);
    };
    std::ranges::for_each(finding.tensors, rename);
    std::ranges::for_each(finding.changes, rename, &TensorChange::name);
    return finding;
  }

  // Resumes again with the generators as the uninterrupted run had them. They are the cause if the step then
  // agrees.
  void test_generators(Target& resumed, const Histories& whole, const Alignment& pair, Judgement& judgement) {
    size_t restart = 0;
    while (restart < pair.length() && !pair.restarts_at(restart)) ++restart;
    std::map<std::string, Pins> needed;  // Each rank's, by their advice.
    for (const auto& [step, pin] : outcomes_[0].generator_states) {
      if (std::cmp_equal(step, pair.offset + restart)) needed[pin.advice].insert(pin);
    }
    const auto mends = [&](const std::map<std::string, Pins>& generators) {
      Pins pins;
      for (const auto& [advice, own] : generators) pins.insert(own.begin(), own.end());
      HistoryWatcher watcher;
      WatchedRun run = launcher_.start(settings_with(pins), "testing the generators", &resumed);
      run.add(watcher);
      run.read_all();
      const Histories& streams = watcher.finish(false);
      if (!run.outcome().failure.empty() || !streams.contains(pair.stream)) return false;
      const Alignment again = align(whole, pair.stream, streams.at(pair.stream));
      return again.offset == pair.offset && again.length() == pair.length() &&
             again.first_difference().value_or(SIZE_MAX) > pair.first_difference();
    };
    try {
      if (needed.empty() || !mends(needed)) return;
      for (const auto& [advice, own] : std::map(needed)) {
        std::map<std::string, Pins> others = needed;
        others.erase(advice);
        if (!others.empty() && mends(others)) needed = others;
      }
    } catch (const NoMoreRuns&) {
      return;
    }
    Finding& finding = judgement.findings[0];
    finding.cause = "a random generator is in another state; with that restored, the step agrees";
    finding.fix = {"", true};
    for (const auto& entry : needed)
      finding.fix.advice += (finding.fix.advice.empty() ? "" : "; ") + entry.first;
    judgement.is_direct = true;
  }

  // The control: a run that differs from itself would differ from any resumed one.
  bool repeats(const Histories& whole, int64_t until) {
    HistoryWatcher again;
    const bool has_run = launcher_.options().verify && record(nullptr, "the second uninterrupted run", again);
    report_.runs.resize(2);
    if (!has_run || !leftovers_of(outcomes_[0], outcomes_[2]).empty()) {
      report_.inconclusive.clear();
      report_.last_output.clear();
      report_.coverage.not_seen.insert("whether the uninterrupted run repeats by itself");
      return true;
    }
    for (const auto& [stream, history] : again.finish(can_.sees_all_values)) {
      const auto twin = whole.find(stream);
      const std::optional<size_t> step =
          twin != whole.end() ? Alignment{stream, &twin->second, &history}.first_difference() : 0;
      if (!step || history.first_step + static_cast<int64_t>(*step) > until) continue;
      report_.inconclusive = "two uninterrupted runs already differ; `detcheck run` says why";
      return false;
    }
    return true;
  }

  RunLauncher launcher_;
  Abilities can_;
  Report report_;
  std::vector<Outcome> outcomes_;
  std::vector<std::unique_ptr<Run>> events_;  // Of the same runs, where they are kept.
};

}  // namespace

Report check_resume(Target& whole, const std::function<std::unique_ptr<Target>()>& resumed,
                    const CheckOptions& options) {
  return ResumeCheck(whole, options).run(resumed);
}

}  // namespace detcheck
