#include "probes/checks/compare/mismatch.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "probes/checks/compare/rounding.h"
#include "probes/checks/reading/watched_run.h"

namespace detcheck {
namespace {

using Kind = Culprit::Kind;

// Judges each op whose replay on the other side gave other bits.
class SideWatcher : public Watcher {
 public:
  SideWatcher(bool bitwise, bool in_float64) : bitwise_(bitwise), in_float64_(in_float64) {}

  void on(const Event& event, Inspector* inspector) override {
    const Op* op = event.op();
    if (op == nullptr || op->site->origin == Origin::Allocation) return;
    if (op->other_side == Op::OtherSide::Untried) {
      untried_.insert(op->site->kernel);
      --tried_less_untried_;
    } else if (op->site->origin == Origin::Computed) {
      ++tried_less_untried_;
    }
    if (!op->differs_on_other_side()) return;
    const auto [entry, is_new] = by_unit_.try_emplace({op->site->unit, op->site->phase}, findings_.size());
    if (!is_new && findings_[entry->second].severity == Severity::Error) return;
    Finding finding = judge(event, inspector != nullptr ? measure_gap(*op, *inspector) : std::nullopt);
    if (is_new) {
      findings_.push_back(std::move(finding));
    } else if (finding.severity < findings_[entry->second].severity) {
      findings_[entry->second] = std::move(finding);
    }
  }

  const std::vector<Finding>& findings() const { return findings_; }

  void add_untried_to(Report& report) const {
    if (untried_.empty()) return;
    report.coverage.not_seen.insert(fmt::format(
        "the other side's results for ops that could not be replayed there: {}", fmt::join(untried_, ", ")));
    if (tried_less_untried_ < 0 && report.inconclusive.empty())
      report.inconclusive = "most of the program's ops could not be replayed on the other side";
  }

 private:
  Finding judge(const Event& event, const std::optional<SideGap>& gap) const {
    Finding finding = finding_at(FindingKind::Mismatch, *event.op()->site, event);
    finding.seen = "different results on the two sides, from identical inputs";
    if (gap) {
      finding.size = gap->difference;
      finding.errors = gap->errors;
    }
    if (event.op()->other_side == Op::OtherSide::DiffersOnReferenceKernels) {
      finding.cause = "two reference kernels differ, which is a fault in detcheck or in this machine";
      finding.fix.advice = "report it, with this model and both sides' settings";
    } else if (gap && !gap->is_rounding) {
      finding.cause = "the results differ by more than rounding explains";
      finding.fix.advice = in_float64_
                               ? "run it in a wider type, and without TF32 or another shortcut in precision"
                               : "avoid the kernel of the side that is further from float64";
    } else {
      finding.cause = gap ? "the two sides round in different orders"
                          : "the size of the difference could not be measured";
      finding.fix.advice = "keep to one side's settings, or to reference kernels, where the bits must match";
      if (!bitwise_) finding.severity = gap ? Severity::Note : Severity::Warning;
    }
    return finding;
  }

  bool bitwise_;
  bool in_float64_;
  std::map<std::pair<std::string, Phase>, size_t> by_unit_;
  std::vector<Finding> findings_;
  std::set<std::string> untried_;  // Kernels.
  int64_t tried_less_untried_ = 0;
};

// Nearly every op rounds, and float64 does not. Only the one that loses most is worth a note.
void keep_widest_rounding(std::vector<Finding>& findings) {
  const auto loss_of = [](const Finding& finding) {
    return finding.severity == Severity::Note && finding.errors ? finding.errors->first : -1;
  };
  const auto widest = std::ranges::max_element(findings, {}, loss_of);
  if (widest == findings.end()) return;
  Finding kept = *widest;
  std::erase_if(findings, [](const Finding& finding) { return finding.severity == Severity::Note; });
  if (kept.severity != Severity::Note) return;
  kept.cause = "rounding explains it; of all such ops, this one is furthest from float64";
  kept.fix.advice = "run it in a wider type, if that much matters";
  findings.push_back(std::move(kept));
}

RunSettings on_side(RunSettings settings, const Side& side) {
  if (!side.device.empty()) settings.side.device = side.device;
  if (side.kernels) settings.side.kernels = side.kernels;
  if (side.threads) settings.side.threads = side.threads;
  if (!side.isa.empty()) settings.side.isa = side.isa;
  settings.side.in_float64 = side.in_float64;
  return settings;
}

// Runs both, adds the other to the report's compared runs, and returns whether they differ.
bool run_beside(RunLauncher& launcher, const RunSettings& own, const RunSettings& other, Target* variant,
                Report& report) {
  WatchedRun first = launcher.start(own, "comparing with the other side");
  WatchedRun second = launcher.start(other, "comparing with the other side", variant);
  const std::optional<Divergence> divergence = read_in_lockstep({&first, &second}, &launcher.figures());
  launcher.count(second);
  report.runs.insert(report.runs.begin() + 1, second.summary());
  if (const std::string flaw = flaw_of(second, other); !flaw.empty()) {
    report.inconclusive = "on the other side, " + flaw;
    report.last_output = second.outcome().last_output;
    return false;
  }
  if (!report.divergence) report.divergence = divergence;
  return divergence.has_value();
}

std::string_view cause_of(Kind kind) {
  switch (kind) {
    case Kind::Result:
      return "its results differ although its inputs match";
    case Kind::Draw:
      return "its generator is in another state";
    case Kind::Arguments:
      return "it is given the same tensors with another number";
    case Kind::Operands:
      return "it is given other operands";
    case Kind::ControlFlow:
      return "only one of the runs makes this op on these values";
    default:
      return "the value that it brings in differs";
  }
}

}  // namespace

std::vector<Finding> mismatches_of(const Pairing& pairing, bool may_be_rounding) {
  std::vector<Finding> findings;
  for (const Culprit& culprit : pairing.culprits) {
    Finding finding = finding_of(culprit);
    finding.kind = FindingKind::Mismatch;
    finding.evidence.reset();
    finding.site.note.clear();
    finding.seen = "different fingerprints in the two runs";
    finding.cause = cause_of(culprit.kind);
    if (may_be_rounding && culprit.kind == Kind::Result && is_error(finding))
      finding.severity = Severity::Warning;
    finding.fix.advice =
        "look at what differs between the runs at this place: the code, the data or the environment";
    findings.push_back(std::move(finding));
  }
  if (pairing.divergence && std::ranges::none_of(pairing.culprits, is_fault)) {
    const std::vector<std::string>& tensors = pairing.divergence->tensors;
    findings.push_back({.kind = FindingKind::Mismatch,
                        .site = {.node = tensors.front(), .phase = Phase::Update},
                        .step = pairing.divergence->step,
                        .tensors = tensors,
                        .seen = "different fingerprints in the two runs",
                        .cause = "no op that both runs probed brings the difference in",
                        .fix = {"record both with --probe ops, from this step or earlier"}});
    if (pairing.generators_part && *pairing.generators_part <= pairing.divergence->step) {
      findings.back().seen +=
          ", and generators in different states from step " + std::to_string(*pairing.generators_part);
    }
  }
  return findings;
}

void compare_sides(RunLauncher& launcher, const Side& side, const std::optional<Pins>& pins, Report& report) {
  const RunSettings plain = launcher.settings(ProbeLevel::Gradients, pins.value_or(Pins()));
  const bool only_replays = !launcher.abilities().takes_any_side && (!side.device.empty() || side.in_float64);
  if (only_replays && !side.isa.empty())
    report.coverage.not_seen.insert(
        "the other instruction set, which replays cannot take; compare it by itself");
  if (only_replays && side.device == report.runs.front().device)
    report.coverage.not_seen.insert(
        fmt::format("another device: the program runs on {} already", side.device));
  const bool differ = !only_replays && run_beside(launcher, plain, on_side(plain, side), nullptr, report);
  const bool bitwise = launcher.options().bitwise;

  RunSettings probed = launcher.settings(ProbeLevel::Ops, plain.pins);
  RunSettings shadowed = probed;
  shadowed.other_side = on_side(probed, side).side;
  shadowed.inspect = true;
  SideWatcher watcher(bitwise, side.in_float64);
  if (differ || only_replays || launcher.abilities().reruns_freely) {
    WatchedRun shadow = launcher.start(shadowed, "replaying each op on the other side");
    shadow.add(watcher);
    launcher.figures().watch(shadow);
    shadow.read_all();
    launcher.count(shadow);
    if (report.inconclusive.empty()) report.inconclusive = flaw_of(shadow, shadowed);
    if (only_replays) watcher.add_untried_to(report);
  }
  std::vector<Finding> findings = watcher.findings();
  if (side.in_float64) keep_widest_rounding(findings);
  // Not every side can be reached from inside a run, and not every difference is made by an op.
  if (differ && findings.empty() && pins) {
    findings = mismatches_of(launcher.pair(probed, on_side(probed, side)), !bitwise);
  }
  const bool unmeasured = std::ranges::count(findings, Severity::Warning, &Finding::severity) > 0;
  if (differ && (unmeasured || findings.empty()) && report.inconclusive.empty()) {
    report.inconclusive = "the sides differ, and whether rounding explains it could not be measured";
  }
  report.findings.insert(report.findings.end(), findings.begin(), findings.end());
}

void compare_variant(RunLauncher& launcher, Target& variant, const std::optional<Pins>& pins,
                     Report& report) {
  const RunSettings plain = launcher.settings(ProbeLevel::Gradients, pins.value_or(Pins()));
  if (!run_beside(launcher, plain, plain, &variant, report) || !pins) return;
  const RunSettings probed = launcher.settings(ProbeLevel::Ops, plain.pins);
  for (Finding& finding : mismatches_of(launcher.pair(probed, probed, &variant))) {
    report.findings.push_back(std::move(finding));
  }
}

}  // namespace detcheck
