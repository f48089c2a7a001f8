#include "probes/checks/determinism/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "probes/checks/determinism/inputs.h"
#include "probes/checks/determinism/leftovers.h"
#include "probes/checks/determinism/variations.h"
#include "probes/checks/reading/reproducers.h"
#include "probes/checks/reading/run_launcher.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {
namespace {

Pins united(Pins pins, const Pins& more) {
  pins.insert(more.begin(), more.end());
  return pins;
}

// The candidates that, beside the settled pins, make the target repeat, less each one that it repeats
// without. Nothing if all of them together do not.
std::optional<Pins> fewest_remedies(RunLauncher& launcher, const Pins& settled, const Pins& candidates) {
  const auto history_with = [&](const Pins& pins) {
    return launcher.history_of(launcher.settings(ProbeLevel::Gradients, united(settled, pins)),
                               "trying remedies");
  };
  const std::vector<uint64_t> mended = history_with(candidates);
  if (mended.empty() || history_with(candidates) != mended) return std::nullopt;

  Pins needed = candidates;
  for (const Pin& pin : candidates) {
    Pins others = needed;
    others.erase(pin);
    // Twice, because a small set may fall in the same order by chance.
    if (!others.empty() && history_with(others) == mended && history_with(others) == mended) needed = others;
  }
  return needed;
}

using Kind = Culprit::Kind;

// A difference that comes now and then may not show in the next pair of runs.
constexpr int kPairingTries = 3;

Pins own_pins(const Culprit& culprit) { return culprit.site->pin ? Pins{culprit.site->pin} : Pins(); }

Finding probe_effect(const Divergence& divergence) {
  return {
      .kind = FindingKind::ProbeEffect,
      .severity = Severity::Warning,
      .site = {.node = "per-op probes"},
      .step = divergence.step,
      .tensors = divergence.tensors,
      .seen =
          "runs with per-op probes agree with each other, and so do runs without, but the two kinds differ",
      .cause =
          "probing changed the result, as it does where it turns off fusion or compilation, or where the "
          "framework then takes another formula for an op",
      .fix = {"trust the verdict, which rests on the runs without; replays did not see the same kernels"}};
}

}  // namespace

std::string other_draws_of(const Pin& seed) {
  return "what other draws of an unseeded generator would do; " + seed.advice;
}

Finding unexplained(const Divergence& divergence) {
  return {
      .site = {.node = divergence.tensors.empty() ? "the run's length" : divergence.tensors.front(),
               .phase = Phase::Update},
      .step = divergence.step,
      .evidence = Evidence::Observed,
      .tensors = divergence.tensors,
      .seen = "different values in two runs",
      .cause = "no probed op was seen to bring the difference in",
      .fix = {"look at what the report lists as not seen, and allow more runs with --runs or --max-runs"}};
}

void Search::run(Report& report) {
  report_ = &report;
  try {
    pin_until_runs_agree();
    const bool has_cure = std::ranges::any_of(sources_, [&](const Source& one) { return is_cured(one); });
    if ((repeats_ || has_cure) && !pins_.empty() && !verified_) verified_ = control_fails() && repeats_;
  } catch (const NoMoreRuns& end) {
    report.coverage.not_seen.insert(
        fmt::format("whatever more runs would have shown: {} ended the search", end.cause));
    if (doubts_probes_) {
      report.inconclusive =
          "runs with per-op probes agree, but differ from one without; --max-runs is too low to tell why";
    }
  }

  for (const Source& source : sources_) report.findings.push_back(finding_for(source));
  if (unexplained_ && !probes_interfere_ && report.inconclusive.empty()) {
    report.findings.push_back(unexplained(*unexplained_));
  }
  if (const ModelFile* model = launcher_.target().model_file(); model != nullptr && !pins_.empty())
    report.fixed_model = model->save_fixed(pins_, launcher_.options().out);
}

void Search::pin_until_runs_agree() {
  std::optional<ComparedRuns> latest;
  for (const ComparedRuns* compared = &first_;; compared = &*latest) {
    const size_t known = pins_.size();
    if (!order_differs_) unexplained_ = compared->divergence;
    // Replays would place a source at the first step that they saw.
    const bool is_before_window =
        compared->divergence && compared->divergence->step < launcher_.options().settings.ops_from_step;
    if (is_before_window && compared->flaw.empty() && launcher_.abilities().sees_all_values)
      explain(*compared);
    for (const Culprit& culprit : compared->culprits)
      add(culprit, is_fault(culprit) ? own_pins(culprit) : Pins());
    if (!compared->flaw.empty()) return;
    // With no later round to show them, a model's other sources are looked for now.
    const bool last_chance = !launcher_.options().verify && launcher_.abilities().sees_all_values;
    if (compared->divergence && !order_differs_ && (pins_.size() == known || last_chance)) {
      if (pins_.size() == known && explain_by_seeds(*compared)) return;
      explain(*compared);
    }

    const bool replays_agree = std::ranges::none_of(compared->culprits, is_fault);
    repeats_ = compared->passes() || (probes_interfere_ && replays_agree && pins_.size() == known);
    if (repeats_ && first_.runs[0].step_seconds > 0) {
      time_ratio_ = compared->runs[0].step_seconds / first_.runs[0].step_seconds;
    }
    if (pins_.size() == known || !launcher_.options().verify || order_differs_) return;
    latest = make_compared_runs(launcher_, pins_);
    if (!latest->flaw.empty()) return;
    tried_pins_ = pins_;
    left_.clear();
    for (const Culprit& culprit : latest->culprits) left_.insert(culprit.key());
  }
}

Pairing Search::pair(const ComparedRuns& compared, const Pins& pins) {
  RunSettings settings = launcher_.settings(ProbeLevel::Ops, pins);
  if (compared.divergence->step <= settings.ops_from_step) settings.ops_from_step = 0;
  return launcher_.pair(settings, settings);
}

// A run with the second one's entropy is as good as seeded. If it agrees with that, each generator in turn is
// given another seed, which shows whether it matters and where, and is the control.
bool Search::explain_by_seeds(const ComparedRuns& compared) {
  Pins unseeded = compared.probed.unseeded;
  std::erase_if(unseeded, [&](const Pin& pin) { return has_pin(pins_, pin); });
  RunSettings settings = replaying(launcher_, pins_);
  const bool are_replays_clean = std::ranges::none_of(compared.culprits, is_fault);
  if (unseeded.empty() || !compared.probed_events || settings.ops_from_step > 0 || !are_replays_clean ||
      !launcher_.options().verify)
    return false;
  RunSettings seeded =
      launcher_.settings(ProbeLevel::Gradients, united(pins_, compared.probed.perhaps_unseeded));
  seeded.entropy = settings.entropy = compared.probed.entropy;
  if (launcher_.history_of(seeded, "verifying the fix") != compared.probed_history) return false;

  const Pins settled = pins_;
  Pins idle;
  for (const Pin& pin : unseeded) {
    settings.pins = united(settled, {pin});
    WatchedRun probed(compared.probed_events->reread());
    const Pairing pairing = launcher_.pair(probed, settings);
    if (!pairing.divergence) idle.insert(pin);
    blame(pairing, {pin});
  }
  repeats_ = pins_.size() > settled.size() && pins_.size() + idle.size() == settled.size() + unseeded.size();
  for (const Pin& pin : repeats_ ? idle : Pins()) report_->coverage.not_seen.insert(other_draws_of(pin));
  verified_ = repeats_ && settled.empty();
  return repeats_;
}

void Search::blame(const Pairing& pairing, const Pins& pins) {
  for (const Culprit& culprit : pairing.culprits) {
    if (is_fault(culprit) && culprit.kind != Kind::Result)
      add(culprit, pins, lines_behind(pairing, pins, culprit.step));
  }
}

// The runs differ, and replays have not said why.
void Search::explain(const ComparedRuns& compared) {
  const bool sees_all = launcher_.abilities().sees_all_values;
  for (int tries = 0; tries < kPairingTries; ++tries) {
    const Pairing pairing = pair(compared, pins_);
    if (pairing.divergence) {
      const size_t known = pins_.size();
      for (const Culprit& culprit : pairing.culprits) {
        if (sees_all || culprit.kind == Kind::Result)
          add(culprit, is_fault(culprit) ? own_pins(culprit) : Pins());
      }
      if (!sees_all && pins_.size() == known) try_remedies(compared, pairing);
      return;
    }
    if (sees_all) return;
    if (tries == 0) {
      doubts_probes_ = true;
      explain_by_elimination(compared);
      doubts_probes_ = false;
    }
    if (probes_interfere_ || !report_->inconclusive.empty()) return;
  }
}

// Two runs with per-op probes agreed, so what set the compared runs apart may not be chance.
void Search::explain_by_elimination(const ComparedRuns& compared) {
  if (compared.plain_history == compared.probed_history) return;
  WatchedRun plain = launcher_.start(launcher_.settings(ProbeLevel::Gradients, pins_), "checking the probes");
  plain.read_all();
  if (plain.history() != compared.plain_history || !plain.outcome().failure.empty()) {
    // Only the first run differs from the others, and only it found none of its own files.
    if (&compared == &first_ && !launcher_.hides_files() &&
        !leftovers_of(compared.plain, compared.probed).empty())
      report_->inconclusive = test_leftovers(launcher_, compared);
    return;
  }
  if (launcher_.history_of(replaying(launcher_, pins_), "checking the probes") != compared.probed_history)
    return;
  if (!std::exchange(probes_interfere_, true))
    report_->findings.push_back(probe_effect(*compared.divergence));
  if (&compared == &first_) {
    report_->runs[1] = plain.summary();
    report_->divergence.reset();
  }
}

// What enters a program from outside its ops does not say what would mend it, so the remedies are tried.
void Search::try_remedies(const ComparedRuns& compared, const Pairing& pairing) {
  Pins candidates = launcher_.target().outside_pins();
  for (const Pins& more : {compared.plain.unseeded, compared.plain.perhaps_unseeded, pins_of(pairing.inputs),
                           pins_of(suspect_inputs(compared.plain, compared.probed))}) {
    candidates.insert(more.begin(), more.end());
  }
  for (const Source& source : sources_) {
    if (source.culprit.kind == Kind::Result) candidates.merge(own_pins(source.culprit));
  }
  std::erase_if(candidates, [&](const Pin& pin) { return has_pin(pins_, pin); });

  // Blamed before the trials, so that running out of runs does not lose it.
  const std::vector<Source> before = sources_;
  blame(pairing, {});
  if (!launcher_.options().verify || candidates.empty()) return;
  const Pins settled = pins_;
  const std::optional<Pins> remedy = fewest_remedies(launcher_, settled, candidates);
  if (!remedy) {
    // What is left once every generator is seeded is a source of its own.
    if (!compared.plain.unseeded.empty()) blame(pair(compared, united(settled, candidates)), {});
    return;
  }

  std::vector<std::pair<Pin, Pairing>> shown;
  for (const Pin& pin : *remedy) {
    Pins others = united(settled, *remedy);
    others.erase(pin);
    shown.emplace_back(pin, remedy->size() == 1 ? pairing : pair(compared, others));
  }
  sources_ = before;
  for (const auto& [pin, without_it] : shown) {
    // An op whose result left through a plain number is the source, and not the place where it came back.
    const auto op = std::ranges::find_if(sources_, [&, &wanted = pin](const Source& source) {
      return source.culprit.kind == Kind::Result && source.culprit.site->pin == wanted;
    });
    if (op != sources_.end()) {
      for (const std::string& tensor : pairing.divergence->tensors) op->culprit.reach(tensor);
      op->pins.insert(pin);
      unexplained_.reset();
    } else {
      blame(without_it.divergence ? without_it : pairing, {pin});
    }
    pins_.insert(pin);
  }
}

bool Search::is_cured(const Source& source) const {
  return source.culprit.variation && !source.pins.empty() &&
         std::ranges::includes(tried_pins_, source.pins) && !left_.contains(source.culprit.key());
}

// While the runs still differ, only replays can show what the pins have changed.
bool Search::control_fails() {
  const RunSettings plain = launcher_.settings(ProbeLevel::Gradients);
  if (repeats_ && !first_.divergence && launcher_.abilities().reorders && launcher_.options().provoke) {
    RunSettings reordered = plain;
    reordered.reorder = true;
    WatchedRun natural = launcher_.start(plain, "control, without the fix");
    WatchedRun provoked = launcher_.start(reordered, "control, without the fix");
    report_->divergence = read_in_lockstep({&natural, &provoked}, &launcher_.figures());
    if (report_->divergence) return report_->divergence->provoked = true;
  }
  std::vector<Finding> suspects;
  for (const Source& source : sources_) {
    if (launcher_.abilities().writes_op_reproducers && source.culprit.variation)
      suspects.push_back(finding_of(source.culprit));
  }
  if (repeats_ && suspects.empty() && first_.divergence && !probes_interfere_) {
    const std::vector<uint64_t> history = launcher_.history_of(plain, "control, without the fix");
    if (!history.empty() && history != first_.plain_history) return true;
  }

  RunSettings settings = replaying(launcher_, {});
  settings.inspect = !suspects.empty();
  VariationWatcher variations;
  ReproducerWatcher reproducers(launcher_.options(), suspects);
  WatchedRun control = launcher_.start(settings, "control, without the fix");
  control.add(variations);
  control.add(reproducers);
  control.read_all();
  launcher_.count(control);
  reproducers.attach(suspects);
  reproduced_ = suspects;
  for (const Culprit& culprit : variations.culprits()) varied_in_control_.insert(culprit.key());
  return control.outcome().failure.empty() &&
         (std::ranges::any_of(variations.culprits(), is_fault) || control.history() != first_.probed_history);
}

void Search::add(const Culprit& culprit, Pins pins, const std::vector<ChainLink>& chain) {
  if (is_fault(culprit)) unexplained_.reset();
  pins_.insert(pins.begin(), pins.end());
  const auto known =
      std::ranges::find(sources_, culprit.key(), [](const Source& s) { return s.culprit.key(); });
  if (known == sources_.end()) {
    sources_.push_back({culprit, std::move(pins), chain});
    launcher_.announce({finding_of(culprit)});
    return;
  }
  for (const std::string& tensor : culprit.reached) known->culprit.reach(tensor);
  known->pins.merge(pins);
  if (known->chain.empty()) known->chain = chain;
}

Finding Search::finding_for(const Source& source) const {
  Finding finding = finding_of(source.culprit);
  finding.chain = source.chain;
  const bool is_op = source.culprit.kind == Kind::Result || source.culprit.kind == Kind::Elsewhere;
  std::vector<std::string> advice;
  for (const Pin& pin : source.pins) advice.push_back(pin.advice);
  if (advice.empty() && is_op && !source.culprit.site->pin.advice.empty())
    advice.push_back(source.culprit.site->pin.advice);
  if (!advice.empty()) finding.fix.advice = fmt::format("{}", fmt::join(advice, "; "));
  finding.fix.verified = (verified_ && !source.pins.empty()) ||
                         (is_cured(source) && varied_in_control_.contains(source.culprit.key()));
  if (finding.fix.verified && is_op) finding.fix.time_ratio = time_ratio_;
  for (const Finding& reproduced : reproduced_) {
    if (id_of(reproduced) == id_of(finding)) finding.reproducer = reproduced.reproducer;
  }
  return finding;
}

}  // namespace detcheck
