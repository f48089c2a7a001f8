#include <fmt/format.h>

#include <algorithm>

#include "probes/checks/watch/bad_step.h"
#include "probes/checks/watch/transient.h"

namespace detcheck {
namespace {

std::string_view name_of_value(double value) { return std::isnan(value) ? "NaN" : "Inf"; }

bool is_bad_again(const BadStep& step) {
  return step.redone.obstacle.empty() && !std::isfinite(step.redone.loss.value_or(0) + step.redone.norm);
}

// Once a layer such as a batch norm has spread the NaN to every row, no sample stands out.
std::optional<InputRow> bad_sample(const BadStep& step, Coverage& coverage) {
  ++coverage.replays;
  for (const Activation& one : step.trainer->redo(Redo::Layers).activations) {
    if (one.bad_rows == 0 || one.rows == 1) continue;
    return one.bad_rows < one.rows ? std::optional(row_of(step, one)) : std::nullopt;
  }
  return std::nullopt;
}

StepDiagnosis explain_by_trace(const BadStep& step, Coverage& coverage) {
  std::string obstacle;
  std::vector<Finding> findings = trace_nonfinite(step, Redo::Traced, coverage, obstacle);
  if (std::ranges::none_of(findings, is_error)) {
    const std::string why = obstacle.empty()
                                ? "it is finite when it is run op by op under the probe, so compiled code or "
                                  "its random draws are at fault, or an op that does not repeat"
                                : "it could not be done under the probe: " + obstacle;
    findings = {first_bad_tensor(step, "it comes again when the step is done again, but " + why)};
  }
  findings.front().row = bad_sample(step, coverage);
  return {findings, step.trainer};
}

Finding from_other_ranks(const BadStep& step, bool are_all_sound) {
  Finding finding =
      first_bad_tensor(step, "the ranks that were done again here are sound, so another rank has sent it");
  finding.site.phase = Phase::Reduce;
  finding.fix.advice = "watch every machine of the job, and join their reports with `detcheck report`";
  if (!are_all_sound) return finding;
  finding.kind = FindingKind::Transient;
  finding.host = step.trainer->ranks().hosts.at(step.rank());
  finding.cause =
      "every rank's step is sound when done again, and their forward passes were. So it was born on one of "
      "them in the backward pass, or in the exchange of gradients. That means faulty hardware or a race";
  finding.fix.advice = "go on from a checkpoint before this step; if it happens again, test this machine";
  return finding;
}

StepDiagnosis explain_sound_redos(const std::vector<BadStep>& ranks, Coverage& coverage) {
  for (const BadStep& step : ranks) {
    if (!step.redone.obstacle.empty())
      return {{first_bad_tensor(step, "the step could not be done again: " + step.redone.obstacle)}};
    const Measure* first = first_difference(step.redone);
    if (first == nullptr && step.redone.is_shared) continue;
    std::string doubt = first == nullptr ? "no tensor was seen to differ" : step.redone.doubt;
    std::vector<Finding> findings;
    if (doubt.empty()) findings = judge_sound_redo(step, *first, coverage, doubt);
    if (!doubt.empty())
      findings.insert(findings.begin(),
                      first_bad_tensor(step, "the step is finite when done again, but " + doubt));
    return {findings, step.trainer};
  }
  const bool are_all_here = std::ssize(ranks) == ranks.front().trainer->ranks().count;
  const auto doubtful =
      std::ranges::find_if(ranks, [](const BadStep& one) { return !one.redone.doubt.empty(); });
  if (are_all_here && doubtful != ranks.end())
    return {
        {first_bad_tensor(*doubtful, "each rank is finite when done again, but " + doubtful->redone.doubt)}};
  return {{from_other_ranks(ranks.front(), are_all_here)}};
}

std::string steps_in_words(const Spoiled& spoiled) {
  if (spoiled.first_step == spoiled.last_step) return fmt::format("step {}", spoiled.last_step);
  return fmt::format("one of steps {} to {}", spoiled.first_step, spoiled.last_step);
}

Finding finding_of(const BadStep& step, const Spoiled& spoiled) {
  constexpr std::array kPhases = {Phase::Init, Phase::Forward, Phase::Update, Phase::Update};
  constexpr std::array kCauses = {
      "it held this before its first update", "the forward pass has left it there",
      "the update has made it from finite gradients", "the program has written it, outside the optimizer"};
  constexpr std::array kAdvice = {
      "initialise it, or check the checkpoint that it was loaded from", "check how the module updates it",
      "check the optimizer's settings, and that its state fits the parameters' type",
      "check the code that changes it between steps; `detcheck run` follows those ops too"};
  const auto how = static_cast<size_t>(spoiled.how);
  Finding finding{
      .kind = FindingKind::Nonfinite,
      .site = {.node = spoiled.name, .phase = kPhases[how], .source = spoiled.source},
      .step = spoiled.first_step,
      .stream = step.rank(),
      .seen = fmt::format("{} in the {} `{}` {} {}", spoiled.has_nan ? "NaN" : "Inf",
                          spoiled.part == Part::Parameter ? "parameter" : "state", spoiled.name,
                          spoiled.how == Spoilage::Initial ? "at" : "after", steps_in_words(spoiled)),
      .cause = kCauses[how],
      .approximate = spoiled.how == Spoilage::BetweenSteps,
      .fix = {kAdvice[how]}};
  for (const Spoiled& other : step.vitals.spoiled) {
    if (other.how == spoiled.how && finding.tensors.size() < kMostTensorsNamed)
      finding.tensors.push_back(other.name);
  }
  return finding;
}

}  // namespace

std::vector<Finding> trace_nonfinite(const BadStep& step, Redo how, Coverage& coverage,
                                     std::string& obstacle) {
  NonfiniteWatcher watcher;
  watcher.continue_from(*step.earlier);
  watcher.end_before_update();
  WatchedRun run(step.trainer->trace(how));
  run.add(watcher);
  run.read_all();
  ++coverage.replays;
  coverage.ops = std::max(coverage.ops, run.coverage().ops);
  obstacle = run.outcome().failure;
  return watcher.finish(run);
}

InputRow row_of(const BadStep& step, const Activation& activation) {
  const std::string input =
      step.redone.passes > 1 ? fmt::format("micro-batch {}", activation.backward_pass) : "batch";
  return {input, step.vitals.step, activation.row, activation.row};
}

Finding first_bad_tensor(const BadStep& step, const std::string& why) {
  const Vitals& vitals = step.vitals;
  Finding finding{.kind = FindingKind::Nonfinite,
                  .site = {.node = "loss", .source = vitals.source},
                  .step = vitals.step,
                  .stream = step.rank(),
                  .cause = why,
                  .approximate = true,
                  .fix = {"run `detcheck run --only nonfinite` from a checkpoint before this step"}};
  double value = vitals.loss.value_or(0);
  if (step.has_bad_loss()) finding.tensors.emplace_back("loss");
  // The last parameters get their gradients first.
  for (size_t i = std::min(vitals.norms.size(), step.names.size());
       i-- > 0 && finding.tensors.size() < kMostTensorsNamed;) {
    if (std::isfinite(vitals.norms[i])) continue;
    finding.tensors.push_back("grad:" + step.names[i]);
    if (finding.tensors.size() > 1) continue;
    value = vitals.norms[i];
    finding.site.node = finding.tensors[0];
    finding.site.phase = Phase::Backward;
  }
  finding.seen = fmt::format(
      "{} in the {} `{}` at step {}", std::isfinite(value) ? "NaN or Inf" : name_of_value(value),
      finding.site.phase == Phase::Backward ? "gradient" : "loss", finding.site.node, vitals.step);
  return finding;
}

bool is_from_another_rank(const Finding& finding) {
  return finding.kind == FindingKind::Nonfinite && finding.site.op.empty() &&
         finding.site.phase == Phase::Reduce;
}

StepDiagnosis explain_nonfinite(std::vector<BadStep>& ranks, Coverage& coverage) {
  // Ranks share their gradients, and not their losses.
  std::ranges::stable_sort(ranks, std::greater(), &BadStep::has_bad_loss);
  for (BadStep& step : ranks) {
    step.redone = step.trainer->redo(Redo::AsRun);
    ++coverage.replays;
    if (is_bad_again(step)) return explain_by_trace(step, coverage);
  }
  return explain_sound_redos(ranks, coverage);
}

Finding explain_spoiled(const BadStep& step, const Spoiled& spoiled, Coverage& coverage) {
  Finding finding = finding_of(step, spoiled);
  if (spoiled.how != Spoilage::Update || spoiled.part != Part::Parameter || !step.vitals.is_paused)
    return finding;
  std::string obstacle;
  std::vector<Finding> traced = trace_nonfinite(step, Redo::TracedUpdate, coverage, obstacle);
  if (traced.empty() || traced[0].site.op.empty()) return finding;
  traced[0].tensors = finding.tensors;
  traced[0].approximate = true;
  traced[0].site.note =
      "the update's operands were gone, so it was made again on copies of what it had left, with a gradient "
      "of 0";
  return traced[0];
}

StepDiagnosis explain_aside(const BadStep& step, Coverage& coverage) {
  std::string obstacle;
  std::vector<Finding> findings = trace_nonfinite(step, Redo::Traced, coverage, obstacle);
  const auto nan = std::ranges::find_if(
      step.vitals.spoiled, [](const Spoiled& one) { return one.how == Spoilage::Forward && one.has_nan; });
  if (findings.empty() && nan != step.vitals.spoiled.end()) return {{finding_of(step, *nan)}};
  return {findings, step.vitals.occasion == Occasion::Step ? step.trainer : nullptr};
}

}  // namespace detcheck
