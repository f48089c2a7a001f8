#include "probes/checks/nonfinite/origins.h"

#include <algorithm>

#include "probes/checks/reading/reproducers.h"

namespace detcheck {

void read_until_settled(WatchedRun& run, const NonfiniteWatcher& watcher) {
  while (!watcher.is_settled() && run.next() != nullptr) {
  }
}

std::vector<Finding> find_origins(RunLauncher& launcher, NonfiniteWatcher& watcher,
                                  const WatchedRun& watched) {
  std::vector<Finding> first = watcher.finish(watched);
  const Abilities can = launcher.abilities();
  const bool wants_reproducer = can.writes_op_reproducers && launcher.options().writes_reproducers &&
                                std::ranges::any_of(first, is_error);
  // A model's executor runs ahead of its events, so only an inspected run has the operands of the fault.
  const bool wants_operands = wants_reproducer || (can.reruns_freely && !first.empty());
  if (!wants_operands && !watcher.has_doubt() && std::ranges::none_of(first, &Finding::approximate))
    return first;

  RunSettings settings = launcher.settings(ProbeLevel::Ops);
  settings.inspect = true;
  settings.ops_from_step = 0;
  settings.entropy = watched.outcome().entropy;
  settings.snapshots = can.rewinds;
  settings.resume = watcher.last_sound_state();
  if (watcher.steps_needed()) settings.steps = *watcher.steps_needed() - launcher.target().first_step();
  const auto trace = [&](const std::vector<Finding>& suspects) {
    NonfiniteWatcher again;
    ReproducerWatcher reproducers(launcher.options(), suspects);
    WatchedRun run = launcher.start(settings, "tracing NaN and Inf");
    run.add(again);
    launcher.figures().watch(run);
    run.add(reproducers);
    read_until_settled(run, again);
    launcher.count(run);
    std::vector<Finding> tested = again.finish(run);
    reproducers.attach(tested);
    // A run that does not repeat may not show it again, and that does not clear the first.
    const bool lost = std::ranges::any_of(suspects, is_error) && std::ranges::none_of(tested, is_error);
    return lost && !run.retraces(watched) ? suspects : tested;
  };
  try {
    std::set<std::string> suspected;
    for (const Finding& finding : first) suspected.insert(id_of(finding));
    first = trace(first);
    // An op's operands are saved as it runs, so one that only the experiments blamed takes another run.
    const auto is_new = [&](const Finding& finding) {
      return is_error(finding) && finding.site.origin == Origin::Computed &&
             !suspected.contains(id_of(finding));
    };
    return wants_reproducer && std::ranges::any_of(first, is_new) ? trace(first) : first;
  } catch (const NoMoreRuns&) {
    return first;
  }
}

}  // namespace detcheck
