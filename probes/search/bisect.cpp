#include "probes/search/bisect.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "core/model/edit.h"
#include "core/program/pins.h"
#include "core/write_file.h"
#include "probes/search/excerpt.h"
#include "probes/search/schedules.h"

namespace detcheck {
namespace {

// A fault that shows in one run of two is missed once in 30.
constexpr int kTriesToFail = 5;
constexpr size_t kMostSets = 8;

// The errors of `report` that `other` lacks.
std::vector<Finding> errors_beyond(const Report& report, const Report& other) {
  std::vector<Finding> errors = report.findings;
  std::erase_if(errors, [&](const Finding& finding) { return !is_error(finding) || shows(other, finding); });
  return errors;
}

bool has_error(const Report& report) { return std::ranges::any_of(report.findings, is_error); }

// A change may move a fault to another op, so any error of its kind counts, unless it is there anyway.
TrialResult result_of(const Report& trial, const std::vector<Finding>& faults, const Report& sound) {
  for (const Finding& error : errors_beyond(trial, sound)) {
    if (std::ranges::count(faults, error.kind, &Finding::kind) > 0) return TrialResult::Fails;
  }
  return trial.inconclusive.empty() ? TrialResult::Passes : TrialResult::Unknown;
}

void add_sets(Report& report, const std::vector<Subset>& sets, const std::vector<std::string>& names,
              const DeltaSearch& search, Bisection bisection) {
  for (const Subset& set : sets) {
    std::vector<std::string>& named = &set == sets.data() ? report.minimal : bisection.others.emplace_back();
    for (const size_t item : set) named.push_back(names[item]);
  }
  bisection.candidates = std::ssize(names);
  bisection.trials = search.trials();
  bisection.unknown_trials = search.unknown_trials();
  bisection.repeats = search.repeats();
  report.bisection = std::move(bisection);
}

// Counts trials for the progress line, and makes an invalid one inconclusive.
class Trials {
 public:
  explicit Trials(const CheckOptions& options) : progress_(options.progress) {}

  Report make(const std::function<Report()>& check) {
    if (progress_) progress_({++count_, "bisecting", std::nullopt, true});
    try {
      return check();
    } catch (const Error& error) {
      return {.inconclusive = error.what()};
    }
  }

 private:
  std::function<void(const Progress&)> progress_;
  int count_ = 0;
};

bool has_crashed(const Report& report) { return !report.failure.empty(); }

// Every Python exception exits with 1, so its type tells one failure from another.
std::string crash_signature(const Report& report) {
  static const std::regex exception(R"((?:^|\n)(?:\[rank\d+\]: )?([\w.]{1,200}(?:Error|Exception))\b)");
  std::string type;
  const std::string& text = report.last_output;
  for (std::sregex_iterator match(text.begin(), text.end(), exception), end; match != end; ++match)
    type = (*match)[1];
  return report.failure + type;
}

Finding crash_of(const Report& report, const std::vector<std::string>& keys) {
  return {.kind = FindingKind::Crash,
          .site = {.node = "the program"},
          .step = report.runs.empty() ? 0 : report.runs[0].steps,
          .seen = report.failure,
          .cause = fmt::format("it runs with every good value, and fails with the bad {} of `{}`",
                               keys.size() == 1 ? "value" : "values", fmt::join(keys, "`, `")),
          .fix = {keys.size() == 1 ? "keep to the good value, or mend what the output shows"
                                   : "give one of them its good value, or mend what the output shows"}};
}

}  // namespace

Report fewest_pins(const ModelDocument& document, const OpenModel& open, const CheckOptions& options,
                   const std::string& key, const std::string& value) {
  const Model model = document.to_model();
  std::vector<std::string> names;
  for (const Node* node : nodes_of(model)) names.push_back(node->name);
  if (key == "kernel" && model.workers.are_replicas() && !model.loss.empty())
    names.emplace_back(kEveryReduction);
  const auto pinned = [&](const Subset& nodes) {
    ModelDocument changed = document;
    std::set<std::string> chosen;
    for (const size_t node : nodes) chosen.insert(names[node]);
    changed.pin_nodes(chosen, key, value);
    return changed;
  };
  Trials trials(options);
  const auto check = [&](const Subset& nodes) {
    return trials.make([&] { return check_briefly(*open(pinned(nodes)), for_trials(options)); });
  };

  Report report = check_fully(*open(document), options);
  std::vector<Finding> faults;
  Report sound;
  DeltaSearch search(names.size(),
                     [&](const Subset& nodes) { return result_of(check(nodes), faults, sound); },
                     {.wanted = TrialResult::Passes});
  const Bisection bisection{.mode = Bisection::Mode::Pin, .pin = key + "=" + value};
  search.tell({}, has_error(report) ? TrialResult::Fails : TrialResult::Passes);
  std::vector<Subset> sets;
  if (has_error(report)) {
    sound = check(all_of(names.size()));
    faults = errors_beyond(report, sound);
    // An error that is new with every node pinned may be the old one, moved.
    std::erase_if(sound.findings, [&](const Finding& finding) { return !shows(report, finding); });
    const bool helps =
        !faults.empty() && result_of(check(all_of(names.size())), faults, sound) == TrialResult::Passes;
    for (int made = 0; made < 2; ++made)
      search.tell(all_of(names.size()), helps ? TrialResult::Passes : TrialResult::Fails);
    if (helps) {
      sets = search.minimal_sets(kMostSets);
    } else {
      report.inconclusive = fmt::format("it still fails with {} on every node", bisection.pin);
    }
  }
  add_sets(report, sets, names, search, bisection);
  if (sets.empty()) return report;

  const std::filesystem::path path = options.out / model.path.filename().replace_extension(".fixed.json");
  write_file(path, {pinned(sets[0]).to_text(path)});
  report.fixed_model = path.string();
  for (Finding& finding : report.findings) {
    if (!is_error(finding) || shows(sound, finding) || finding.fix.verified) continue;
    finding.fix = {fmt::format(R"(set "{}": "{}" on `{}`)", key, value, fmt::join(report.minimal, "`, `")),
                   true};
  }
  return report;
}

Report fewest_settings(const std::vector<std::string>& keys,
                       const std::function<Configuration(const std::vector<bool>& is_bad)>& configure) {
  const auto configuration_of = [&](const Subset& bad) {
    std::vector<bool> is_bad(keys.size());
    for (const size_t key : bad) is_bad[key] = true;
    return configure(is_bad);
  };
  // A mistake at either end is the user's, and no unknown trial.
  const Subset everything = all_of(keys.size());
  configuration_of(everything);
  Trials trials(configuration_of({}).options);
  bool is_crash = false;
  const auto check = [&](const Subset& bad) {
    return trials.make([&] {
      const auto [target, options] = configuration_of(bad);
      return is_crash ? record_run(*target, for_trials(options), {.probes = ProbeLevel::None})
                      : check_briefly(*target, for_trials(options));
    });
  };

  Report sound = check({});
  Report worst;
  std::vector<Finding> faults;
  std::map<Subset, Report> failures;
  const auto judge = [&](const Subset& bad, Report trial) {
    TrialResult result = result_of(trial, faults, sound);
    if (is_crash && !has_crashed(trial)) result = TrialResult::Passes;
    if (is_crash && has_crashed(trial)) {
      result = crash_signature(trial) == crash_signature(worst) ? TrialResult::Fails : TrialResult::Unknown;
    }
    if (result == TrialResult::Fails) failures[bad] = std::move(trial);
    return result;
  };
  DeltaSearch search(keys.size(), [&](const Subset& bad) { return judge(bad, check(bad)); }, {});
  search.tell({}, TrialResult::Passes);
  const auto conclude = [&](Report report, const std::vector<Subset>& sets) {
    add_sets(report, sets, keys, search, {.mode = Bisection::Mode::Vary});
    return report;
  };
  if (has_crashed(sound) || sound.runs.empty()) {
    sound.inconclusive = "with every good value, " + sound.inconclusive;
    return conclude(sound, {});
  }

  for (int tries = 0; tries < kTriesToFail && failures.empty(); ++tries) {
    worst = check(everything);
    faults = errors_beyond(worst, sound);
    is_crash = faults.empty() && has_crashed(worst);
    search.tell(everything, judge(everything, worst));
  }
  if (failures.empty()) {
    if (has_error(worst)) worst.inconclusive = "it fails in the same way with every good value";
    return conclude(worst, {});
  }

  const std::vector<Subset> sets = search.minimal_sets(kMostSets);
  Report report = failures.at(sets[0]);
  if (!is_crash) {
    // The whole check names the op and proves the fix, if the fault shows again.
    const auto [target, options] = configuration_of(sets[0]);
    Report whole = check_fully(*target, options);
    if (has_error(whole)) report = std::move(whole);
  }
  report = conclude(std::move(report), sets);
  if (sets[0].empty()) {
    report.inconclusive = "it also fails now and then with every good value";
  } else if (is_crash) {
    report.findings.insert(report.findings.begin(), crash_of(report, report.minimal));
    report.inconclusive.clear();
  }
  return report;
}

}  // namespace detcheck
