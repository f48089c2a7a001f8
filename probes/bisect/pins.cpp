#include <fmt/format.h>

#include "core/model/pins.h"
#include "probes/bisect/bisect.h"
#include "probes/bisect/excerpt.h"
#include "probes/bisect/schedules.h"

namespace detcheck {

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
  Bisection bisection{.mode = Bisection::Mode::Pin, .pin = key + "=" + value};
  search.tell({}, has_error(report) ? TrialResult::Fails : TrialResult::Passes);
  std::vector<Subset> sets;
  if (has_error(report)) try {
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
    } catch (const NoMoreRuns&) {
      return report;
    }
  bisection.trials = search.trials();
  bisection.unknown_trials = search.unknown_trials();
  bisection.repeats = search.repeats();
  add_sets(report, sets, names, bisection);
  if (sets.empty()) return report;

  report.fixed_model = pinned(sets[0]).save_as_fixed(options.out).string();
  for (Finding& finding : report.findings) {
    if (!is_error(finding) || shows(sound, finding) || finding.fix.verified) continue;
    finding.fix = {fmt::format(R"(set "{}": "{}" on `{}`)", key, value, fmt::join(report.minimal, "`, `")),
                   true};
  }
  return report;
}

}  // namespace detcheck
