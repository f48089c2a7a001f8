#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <regex>

#include "probes/bisect/bisect.h"
#include "probes/bisect/schedules.h"

namespace detcheck {
namespace {

// A fault that shows in one run of two is missed once in 30.
constexpr int kTriesToFail = 5;
constexpr size_t kMostKindsOfFailure = 4;

bool has_crashed(const Report& report) { return !report.failure.empty(); }

// Every Python exception exits with 1, so its type tells one failure from another.
std::string crash_signature(const Report& report) {
  static const std::regex exception(R"((?:^|\n)(?:\[rank\d+\]: )?([\w.]{1,200}(?:Error|Exception))\b)");
  std::string type;
  const std::string& text = report.last_output;
  for (std::sregex_iterator match(text.begin(), text.end(), exception), end; match != end; ++match)
    type = (*match)[1];
  return type.empty() ? report.failure : fmt::format("{}, after {}", report.failure, type);
}

Finding crash_of(const Report& report, const std::vector<std::string>& keys) {
  return {.kind = FindingKind::Crash,
          .site = {.node = "the program", .identity = fmt::format("{}", fmt::join(keys, ","))},
          .step = report.runs.empty() ? 0 : report.runs[0].steps,
          .seen = crash_signature(report),
          .cause = fmt::format("it runs with every good value, and fails with the bad {} of `{}`",
                               keys.size() == 1 ? "value" : "values", fmt::join(keys, "`, `")),
          .fix = {keys.size() == 1 ? "keep to the good value, or mend what the output shows"
                                   : "give one of them its good value, or mend what the output shows"}};
}

class SettingSearch {
 public:
  SettingSearch(const std::vector<std::string>& keys, const Configure& configure)
      : keys_(keys), configure_(configure), trials_(configuration_of({}).options) {}

  Report run() {
    try {
      return search();
    } catch (const NoMoreRuns&) {
      return failures_.empty() ? sound_ : failures_.front().report;
    }
  }

 private:
  Report search() {
    sound_ = check({}, false);
    if (has_crashed(sound_) || sound_.runs.empty()) {
      sound_.inconclusive = "with every good value, " + sound_.inconclusive;
      return concluded(sound_, {});
    }
    Report worst = look_for_failure();
    if (failures_.empty()) {
      configuration_of(
          all_of(keys_.size()));  // If the bad values are no valid target, that is the user's mistake.
      if (has_error(worst)) worst.inconclusive = "it fails in the same way with every good value";
      return concluded(worst, {});
    }
    // One search may meet another way to fail, which adds to the list.
    for (size_t next = 0; next < failures_.size(); ++next) narrow(failures_[next]);
    return explained();
  }

  // One way to fail: some errors, or else a crash.
  struct Failure {
    Subset bad;
    Report report;
    std::vector<Finding> errors;
    std::vector<Subset> sets;
  };

  Configuration configuration_of(const Subset& bad) const {
    std::vector<bool> is_bad(keys_.size());
    for (const size_t key : bad) is_bad[key] = true;
    return configure_(is_bad);
  }

  Report check(const Subset& bad, bool for_crash) {
    return trials_.make([&] {
      const auto [target, options] = configuration_of(bad);
      return for_crash ? record_run(*target, for_trials(options), {.probes = ProbeLevel::None})
                       : check_briefly(*target, for_trials(options));
    });
  }

  // Returns the trial with every bad value.
  Report look_for_failure() {
    const auto attempt = [&](const Subset& bad) {
      Report trial = check(bad, false);
      const std::vector<Finding> errors = errors_beyond(trial, sound_);
      if (!errors.empty() || has_crashed(trial)) failures_.push_back({bad, trial, errors});
      if (failures_.empty() && !trial.inconclusive.empty()) ++bisection_.unknown_trials;
      return trial;
    };
    const Subset everything = all_of(keys_.size());
    Report worst = attempt(everything);
    for (int tries = 1; tries < kTriesToFail && failures_.empty() && !worst.runs.empty(); ++tries) {
      ++lucky_passes_;
      attempt(everything);
    }
    // One bad value may hide what the others do, or not go with them.
    for (size_t key = 0; keys_.size() > 1 && key < keys_.size() && failures_.empty(); ++key) {
      lucky_passes_ = 0;
      Subset others = everything;
      std::erase(others, key);
      attempt(others);
    }
    return worst;
  }

  TrialResult judge(const Failure& failure, const Subset& bad, const Report& trial) {
    if (!failure.errors.empty()) {
      const TrialResult result = result_of(trial, failure.errors, sound_);
      if (result == TrialResult::Fails || !has_crashed(trial)) return result;
    }
    if (!has_crashed(trial)) return TrialResult::Passes;
    const auto is_same = [&](const Failure& known) {
      return known.errors.empty() && crash_signature(known.report) == crash_signature(trial);
    };
    if (is_same(failure)) return TrialResult::Fails;
    if (failures_.size() < kMostKindsOfFailure && std::ranges::none_of(failures_, is_same))
      failures_.push_back({bad, trial});
    return TrialResult::Unknown;
  }

  void narrow(Failure& failure) {
    const auto keys_at = [&](Subset positions) {
      for (size_t& position : positions) position = failure.bad[position];
      return positions;
    };
    std::map<Subset, Report> failed = {{failure.bad, failure.report}};
    const auto trial = [&](const Subset& positions) {
      const Subset bad = keys_at(positions);
      Report report = check(bad, failure.errors.empty());
      const TrialResult result = judge(failure, bad, report);
      if (result == TrialResult::Fails) failed[bad] = std::move(report);
      return result;
    };
    DeltaSearch search(failure.bad.size(), trial, {});
    search.tell({}, TrialResult::Passes);
    for (; lucky_passes_ > 0; --lucky_passes_) search.tell(all_of(failure.bad.size()), TrialResult::Passes);
    search.tell(all_of(failure.bad.size()), TrialResult::Fails);
    for (const Subset& set : search.minimal_sets(kMostSets)) failure.sets.push_back(keys_at(set));
    failure.report = failed.at(failure.sets[0]);
    bisection_.unknown_trials += search.unknown_trials();
    bisection_.repeats = std::max(bisection_.repeats, search.repeats());
  }

  Report explained() {
    std::ranges::stable_sort(failures_, {}, [](const Failure& failure) { return failure.sets[0].size(); });
    std::vector<Subset> sets;
    std::vector<Finding> findings;
    for (Failure& failure : failures_) {
      sets.insert(sets.end(), failure.sets.begin(), failure.sets.end());
      if (failure.sets[0].empty()) {
        failure.report.inconclusive = "it also fails now and then with every good value";
      } else if (failure.errors.empty()) {
        failure.report.findings.insert(failure.report.findings.begin(),
                                       crash_of(failure.report, names_of(failure.sets[0], keys_)));
        failure.report.inconclusive.clear();
      } else {
        // The whole check names the op and proves the fix, if the fault shows again.
        const auto [target, options] = configuration_of(failure.sets[0]);
        if (Report whole = check_fully(*target, options); has_error(whole)) failure.report = std::move(whole);
      }
      for (const Finding& finding : failure.report.findings) {
        if (is_error(finding) || &failure == &failures_.front()) findings.push_back(finding);
      }
    }
    std::ranges::stable_sort(sets, {}, &Subset::size);
    failures_.front().report.findings = findings;
    return concluded(failures_.front().report, sets);
  }

  Report concluded(Report report, const std::vector<Subset>& sets) {
    bisection_.trials = trials_.count();
    add_sets(report, sets, keys_, bisection_);
    return report;
  }

  const std::vector<std::string>& keys_;
  const Configure& configure_;
  Trials trials_;
  Report sound_;
  std::deque<Failure> failures_;
  int lucky_passes_ = 0;  // Of the settings that then gave the first failure.
  Bisection bisection_{.mode = Bisection::Mode::Vary};
};

}  // namespace

Report fewest_settings(const std::vector<std::string>& keys, const Configure& configure) {
  return SettingSearch(keys, configure).run();
}

}  // namespace detcheck
