#include "probes/checks/nonfinite/watcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "probes/checks/reading/reproducers.h"

namespace detcheck {
namespace {

using Kind = Link::Kind;

// Whether a parameter or state merely still holds what it was given.
bool is_as_given(const Arrival& arrival, bool given_initially) {
  if (is_only_mask(*arrival.link)) return true;
  if (arrival.part == Part::Parameter) return false;
  return std::ranges::all_of(chain_of(*arrival.link), [&](const Link* link) {
    const bool is_initial = link->site == nullptr || link->site->phase == Phase::Init;
    if (link->kind == Kind::Data)
      return (given_initially && is_initial) || arrival.found == Found::ByVariable;
    if (link->kind == Kind::Constant) return !given_initially || is_initial;
    return link->kind == Kind::Carry || link->kind == Kind::Allocation ||
           (given_initially && link->kind == Kind::Unknown);
  });
}

// An excused value that is let through is one cause, in however many places that happens.
const Site* site_of_cause(const Arrival& arrival) {
  const Link& blamed = blamed_link(arrival);
  const Site* origin = chain_of(*arrival.link).front()->site;
  return &blamed == &arrival.writer && origin != nullptr ? origin : blamed.site;
}

// A value that state has held since an earlier step keeps that step, and gains the writes that carried it on.
Arrival as_first_seen(Arrival arrival, const std::vector<Arrival>& before) {
  const auto same = std::ranges::find_if(before, [&](const Arrival& old) {
    return old.tensor == arrival.tensor && (site_of_cause(old) == site_of_cause(arrival) ||
                                            blamed_link(old).site == blamed_link(arrival).site);
  });
  if (same == before.end()) return arrival;
  if (blamed_link(arrival).step > blamed_link(*same).step) return *same;
  arrival.step = same->step;
  return arrival;
}

// Causes that were seen come before those that were only received or met, and then the earliest. Where no op
// was probed, a loss tells the rank: gradients and parameters are shared.
auto rank_of(const Arrival& arrival) {
  const Link& link = blamed_link(arrival);
  const bool is_secondhand = link.kind == Kind::Received || link.site == nullptr;
  const bool may_be_shared = link.site == nullptr && arrival.part != Part::Loss;
  return std::tuple(arrival.severity, is_secondhand, link.step, link.kind == Kind::Carry, may_be_shared,
                    link.order);
}

}  // namespace

void NonfiniteWatcher::on(const Event& event, Inspector* inspector) {
  StreamState& stream = streams_[event.stream.number()];
  if (stream.settled) return;
  if (const Op* op = event.op()) {
    tracer_.on_op(*op, event, inspector);
  } else if (const auto* scope = event.as<ScopeEnd>()) {
    tracer_.end_scope(*scope, event.stream.number());
  } else if (const auto* release = event.as<Release>()) {
    tracer_.release(release->storage);
  } else if (const auto* probe = event.as<Probe>()) {
    on_probe(*probe, event, stream);
  } else if (const auto* loss = event.as<AbandonedLoss>()) {
    std::ranges::move(tracer_.arrivals({"loss", loss->tensor, Part::Loss}, event),
                      std::back_inserter(stream.abandoned));
  } else if (const auto* end = event.as<StepEnd>()) {
    const bool is_skipped = end->update != StepEnd::Update::Made;
    tracer_.end_step(event.stream.number(),
                     {is_skipped, end->update == StepEnd::Update::NotDue && !stream.has_scaler});
    if (stream.has_scaler) judge_under_scaler(stream, event);
    judge_step(stream, is_skipped);
    stream.has_skipped = stream.has_skipped || is_skipped;
    judge_logged(stream);
  }
  const bool is_amiss = has_doubt() || !causes_.empty() || !stream.state.empty() || !stream.step.empty();
  if (is_amiss && !last_sound_state_) last_sound_state_ = event.began_with();
}

void NonfiniteWatcher::on_probe(const Probe& probe, const Event& event, StreamState& stream) {
  const Digest& digest = probe.tensor.digest;
  const int64_t bad = digest.nans + digest.infs;
  const bool initial = probe.phase == Phase::Init;
  const FirstSight first =
      probe.lasts() ? stream.first_sight.try_emplace(probe.name, FirstSight{digest, initial}).first->second
                    : FirstSight{};
  stream.has_scaler = stream.has_scaler || probe.name == kLossScaleName;
  if (probe.part == Part::Gradient) stream.gradients.insert(probe.name);
  for (const Arrival& cast : tracer_.casts_behind(probe, event)) {
    if (probe.part != Part::Gradient && !is_allowed(cast)) keep(cast);
  }
  growth_.on_probe(probe, event);
  if (probe.part == Part::State) stream.state_probed.insert(probe.name);
  if (bad > 0 && initial) stream.given.insert(digest.fingerprint);
  if (bad == 0 || initial) return;
  const bool no_worse =
      probe.lasts() && digest.nans <= first.digest.nans && bad <= first.digest.nans + first.digest.infs;

  for (Arrival& arrival : tracer_.arrivals(probe, event)) {
    arrival.found = probe.found;
    if (no_worse && is_as_given(arrival, first.initial)) {
      // Without per-op probes, another Inf may have taken the place of the one that was given.
      if (arrival.link->site == nullptr && digest != first.digest) has_doubt_ = true;
      continue;
    }
    if (is_allowed(arrival)) continue;
    if (probe.found == Found::Logged) {
      stream.logged.push_back(std::move(arrival));
    } else if (probe.found == Found::Saved) {
      on_saved(arrival, digest, stream);
    } else if (probe.part == Part::Result) {
      keep(arrival);
    } else {
      stream.step.push_back(std::move(arrival));
    }
  }
}

// A checkpoint holds masks, and numbers such as a best loss that starts at Inf.
void NonfiniteWatcher::on_saved(const Arrival& arrival, const Digest& digest, const StreamState& stream) {
  if (stream.given.contains(digest.fingerprint) || is_as_given(arrival, false)) return;
  if (arrival.link->site == nullptr && !arrival.link->nan) {
    has_doubt_ = true;
    return;
  }
  keep(arrival);
}

// It waits for the end of the step, in which a gate may yet deal with the value.
void NonfiniteWatcher::judge_logged(StreamState& stream) {
  for (Arrival& arrival : std::exchange(stream.logged, {})) {
    const bool may_be_harmless = arrival.link->site == nullptr && (stream.has_skipped || !arrival.link->nan);
    if (may_be_harmless || is_harmless_to_log(arrival)) continue;
    arrival.severity = Severity::Warning;
    keep(arrival);
  }
}

// A loss scaler excuses overflow alone. Anything else that it skips is an error, unless the same parameters
// are updated later: another optimizer's updates are no recovery.
void NonfiniteWatcher::judge_under_scaler(StreamState& stream, const Event& event) {
  if (event.as<StepEnd>()->update == StepEnd::Update::Made) {
    const size_t recovered = std::erase_if(stream.unrecovered, [&](const auto& entry) {
      const std::set<std::string>& gradients = entry.second.gradients;
      return gradients.empty() || std::ranges::any_of(stream.gradients, [&](const auto& name) {
               return gradients.contains(name);
             });
    });
    if (recovered > 0 && steps_needed_) steps_needed_ = std::max(*steps_needed_, event.step + 1);
    return;
  }
  for (Arrival& arrival : stream.step) {
    if (arrival.part != Part::Loss && arrival.part != Part::Gradient) continue;
    const std::optional<bool> is_cured =
        arrival.part == Part::Loss ? false : is_cured_by_smaller_scale(*arrival.link);
    if (is_cured.value_or(false)) continue;
    arrival.is_beyond_scaler = is_cured.has_value();
    has_untested_skip_ = has_untested_skip_ || !is_cured;
    const Site* site = site_of_cause(arrival);
    const std::pair key{arrival.is_beyond_scaler, site != nullptr ? site->unit : ""};
    stream.unrecovered.try_emplace(key, Skipped{arrival, stream.gradients});
  }
}

void NonfiniteWatcher::judge_step(StreamState& stream, bool skipped) {
  const bool began_bad = stream.has_bad_parameter;
  const std::vector<Arrival> before = std::exchange(stream.state, {});
  for (Arrival& arrival : stream.step) {
    if (arrival.part == Part::State) {
      stream.state.push_back(as_first_seen(arrival, before));
      continue;
    }
    // A gate has done its job.
    if (arrival.part == Part::Gradient && skipped && !arrival.is_beyond_scaler) continue;
    if ((arrival.part == Part::Gradient && !ends_before_update_) || (arrival.part == Part::Loss && skipped)) {
      arrival.severity = Severity::Warning;
    }
    keep(arrival);
    const Link& origin = *chain_of(*arrival.link).front();
    const bool is_real = origin.site != nullptr || arrival.link->nan;
    stream.has_bad_parameter = stream.has_bad_parameter || (arrival.part == Part::Parameter && is_real);
    stream.settled =
        stream.settled || (began_bad && arrival.part != Part::Parameter && origin.step < arrival.step);
  }
  stream.step.clear();
  stream.gradients.clear();
  stream.state_probed.clear();
  settled_ += stream.settled ? 1 : 0;
}

void NonfiniteWatcher::keep(const Arrival& arrival) {
  const Site* site = site_of_cause(arrival);
  const auto [entry, is_new] =
      causes_.try_emplace({arrival.severity, site != nullptr ? site->unit : ""}, Cause{arrival});
  Cause& cause = entry->second;
  if (rank_of(arrival) < rank_of(cause.arrival)) cause.arrival = arrival;
  // Causes that no probe saw cannot be told apart, so the first says nothing of the others.
  if (site == nullptr) steps_needed_.reset();
  if (is_new && steps_needed_) steps_needed_ = std::max(*steps_needed_, arrival.step + 1);
  if (!arrival.tensor.empty() && arrival.found != Found::Logged)
    add_tensor_name(cause.tensors, arrival.tensor);
}

std::vector<Finding> NonfiniteWatcher::finish(const Run& run) {
  for (auto& [rank, stream] : streams_) {
    // What follows the last step probes only some state, and a run that was cut short has a step that never
    // ended.
    std::vector<Arrival> unprobed = stream.state;
    std::erase_if(unprobed, [&, &probed = stream.state_probed](const Arrival& old) {
      return probed.contains(old.tensor);
    });
    if (!stream.settled) judge_step(stream, false);
    if (!stream.settled) stream.state.insert(stream.state.end(), unprobed.begin(), unprobed.end());
    if (!stream.logged.empty()) steps_needed_.reset();
    judge_logged(stream);
    for (const Arrival& arrival : stream.state) keep(arrival);
    // A program that ends well may just have skipped its last batch.
    for (Arrival& arrival : stream.abandoned) {
      if (run.outcome().failure.empty()) arrival.severity = Severity::Warning;
      keep(arrival);
    }
    for (const auto& [key, skipped] : stream.unrecovered) {
      // Had the run gone on, an update might have followed.
      if (skipped.arrival.is_beyond_scaler && run.outcome().failure != kInterrupted) keep(skipped.arrival);
    }
    const bool needs_end = !stream.unrecovered.empty() || !stream.state.empty() || !stream.abandoned.empty();
    if (needs_end && !stream.has_bad_parameter) steps_needed_.reset();
  }
  for (const Arrival& cast : tracer_.casts()) {
    if (!is_allowed(cast)) keep(cast);
  }

  std::vector<const Cause*> ranked;
  for (const auto& [key, cause] : causes_) ranked.push_back(&cause);
  std::ranges::sort(ranked, {}, [](const Cause* cause) { return rank_of(cause->arrival); });

  std::vector<Finding> findings;
  std::set<int> reported;
  bool has_diverged = false;
  std::optional<int64_t> first_overflow;  // The step of one that is reported as an error.
  for (const Cause* cause : ranked) {
    const Link& blamed = blamed_link(cause->arrival);
    const auto is_reported = [&](int unit) { return reported.contains(unit); };
    const bool is_secondhand = blamed.kind == Kind::Received || blamed.site == nullptr;
    // What an earlier fault had already touched is its effect, even where the values were finite.
    const bool follows = blamed.upstream && std::ranges::any_of(*blamed.upstream, is_reported);
    // Values that have grown past their type's range in one place go on to do so in others.
    const bool grew_on = blamed.overflowed && first_overflow && *first_overflow < blamed.step;
    const bool is_computed = blamed.kind == Kind::Born || blamed.kind == Kind::InfToNan;
    const std::string growth = is_computed ? growth_.before(blamed.stream, blamed.step) : "";
    if (follows || grew_on || (!growth.empty() && has_diverged) || (is_secondhand && !findings.empty()))
      continue;
    const Site* site = site_of_cause(cause->arrival);
    if (site != nullptr && !reported.insert(tracer_.unit_of(*site)).second) continue;
    findings.push_back(finding_of(cause->arrival));
    if (blamed.overflowed && !first_overflow && is_error(findings.back())) first_overflow = blamed.step;
    if (blamed.site != nullptr && blamed.site->is_generated)
      blame_kernel(findings.back(), tracer_.fails_only_compiled(blamed.site));
    if (!growth.empty() && is_error(findings.back())) {
      has_diverged = true;
      findings.back().cause =
          fmt::format("training diverged first: {}. Then {}", growth, findings.back().cause);
      findings.back().fix.advice =
          "make the updates smaller: lower the learning rate, clip the gradients, or use a line search";
    }
    findings.back().tensors = cause->tensors;
    findings.back().began_with = last_sound_state_;
  }
  return findings;
}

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
    if (settings.resume) again.continue_from(watcher);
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
