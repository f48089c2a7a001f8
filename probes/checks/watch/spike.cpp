#include <fmt/format.h>

#include <algorithm>

#include "probes/checks/watch/bad_step.h"
#include "probes/checks/watch/course.h"
#include "probes/checks/watch/transient.h"

namespace detcheck {
namespace {

constexpr double kOutOfRange = 4;       // Times its size on an earlier batch.
constexpr double kShareOfSample = 0.9;  // Of a tensor's squares.
constexpr int64_t kFewestRows = 3;
constexpr double kGrowth = 2;

using Activations = std::vector<Activation>;

bool is_one_sample(const Activation& one) { return one.rows >= kFewestRows && one.share >= kShareOfSample; }

// A module that is called several times is compared with its largest result.
double earlier_size(const Activation& one, const Activations& earlier) {
  double size = 0;
  for (const Activation& other : earlier) {
    if (other.module == one.module && other.phase == one.phase) size = std::max(size, other.size);
  }
  return size;
}

void blame_layer(Finding& finding, const Activation& layer) {
  finding.site = {.node = layer.module, .phase = layer.phase, .source = layer.source, .module = layer.module};
}

// Returns whether a layer's result is out of range.
bool blame_forward(Finding& finding, const BadStep& step, const Activations& now,
                   const Activations& earlier) {
  const auto is_far = [&](const Activation& one) {
    const double usual = earlier_size(one, earlier);
    return !one.module.empty() && usual > 0 && one.size > kOutOfRange * usual;
  };
  const auto first = std::ranges::find_if(now, is_far);
  if (first == now.end()) return false;
  blame_layer(finding, *first);
  finding.cause = fmt::format(
      "`{}` is the first layer whose result has left its range: {:.3g} times that of an earlier batch",
      first->module, first->size / earlier_size(*first, earlier));
  const bool is_in_input = std::any_of(now.begin(), first, [&](const Activation& one) {
    return one.module.empty() && one.backward_pass == first->backward_pass &&
           earlier_size(one, earlier) > 0 && one.size > kOutOfRange * earlier_size(one, earlier);
  });
  if (is_in_input) finding.cause += ". The model's input is out of range too";
  if (is_one_sample(*first)) finding.row = row_of(step, *first);
  return true;
}

void blame_backward(Finding& finding, const BadStep& step, const Activations& now) {
  const Activation* largest = nullptr;  // Of the gradients that the loss hands to a model.
  for (const Activation& one : now) {
    if (one.phase != Phase::Backward || !one.is_outermost) continue;
    if (largest == nullptr || one.size > largest->size) largest = &one;
  }
  finding.cause =
      "no layer's result has left its range, so the jump comes from the loss, its targets or the backward "
      "pass";
  if (const auto parameter = step.range->last_to_jump(step.vitals)) {
    finding.cause += fmt::format(". The first gradient that has left its range is that of `{}`",
                                 step.names.at(*parameter));
    const auto own = std::ranges::find(now, finding.site.module, &Activation::module);
    if (own != now.end()) finding.site.source = own->source;
  }
  if (largest != nullptr && is_one_sample(*largest)) finding.row = row_of(step, *largest);
}

Finding explain_on(const BadStep& step, Coverage& coverage) {
  const Redone now = step.trainer->redo(Redo::Layers);
  const Redone earlier = step.trainer->redo(Redo::EarlierBatch);
  coverage.replays += 2;
  if (!now.obstacle.empty())
    return unexplained_spike(step, "the step could not be done again: " + now.obstacle);
  Finding finding = unexplained_spike(step, "");
  finding.approximate = false;
  if (blame_forward(finding, step, now.activations, earlier.activations)) {
    finding.fix.advice = "look at what this layer is given in this step";
  } else if (const std::optional<Measure>& grown = now.grown;
             grown && grown->again > kGrowth * grown->before) {
    const std::string layer = layer_of(grown->name);
    finding.site = {.node = layer, .phase = Phase::Update, .source = finding.site.source, .module = layer};
    finding.cause = fmt::format(
        "the weights have jumped: the norm of `{}` went from {:.3g} to {:.3g} with the latest update",
        grown->name, grown->before, grown->again);
    finding.fix.advice = "check the learning rate, and anything else that changes the weights";
  } else {
    blame_backward(finding, step, now.activations);
    if (!earlier.obstacle.empty())
      finding.cause = "the layers' results could not be compared with an earlier batch's";
  }
  if (finding.row) finding.fix.advice = "look at this sample, and mend or drop it";
  return finding;
}

}  // namespace

Finding unexplained_spike(const BadStep& step, const std::string& why) {
  const Vitals& vitals = step.vitals;
  const Jump jump = step.range->jump_of(vitals, vitals.loss, total_norm(vitals));
  std::vector<std::string> seen;
  if (jump.usual_loss)
    seen.push_back(fmt::format("the loss is {:.4g}, against about {:.4g} lately", vitals.loss.value_or(0),
                               *jump.usual_loss));
  if (jump.most_norm)
    seen.push_back(fmt::format("the gradients' norm is {:.4g}, against at most {:.4g} lately",
                               total_norm(vitals), *jump.most_norm));
  Finding finding{
      .kind = FindingKind::Spike,
      .severity = Severity::Warning,
      .site = {.node = "loss", .source = vitals.source},
      .step = vitals.step,
      .stream = step.rank(),
      .seen = fmt::format("{}", fmt::join(seen, "; ")),
      .cause = why,
      .approximate = true,
      .fix = {"look at this step's batch; clip the gradients or lower the learning rate if it recurs"}};
  if (const auto parameter = step.range->last_to_jump(vitals)) {
    finding.site.node = finding.site.module = layer_of(step.names.at(*parameter));
    finding.site.phase = Phase::Backward;
  }
  return finding;
}

StepDiagnosis explain_spike(std::vector<BadStep>& ranks, Coverage& coverage) {
  for (BadStep& step : ranks) {
    step.redone = step.trainer->redo(Redo::AsRun);
    ++coverage.replays;
    const Redone& again = step.redone;
    const Measure* first = first_difference(again);
    if (first == nullptr || !again.doubt.empty() ||
        step.range->jump_of(step.vitals, again.loss, again.is_shared ? 0 : again.norm))
      continue;
    // A step that is just over the line is not sound for being just under it.
    if (std::abs(first->before) < kGrowth * std::abs(first->again)) continue;
    std::string doubt;
    std::vector<Finding> findings = judge_sound_redo(step, *first, coverage, doubt);
    if (!doubt.empty())
      findings = {unexplained_spike(step, "it is gone when the step is done again, but " + doubt)};
    return {findings, step.trainer};
  }
  const BadStep& worst =
      *std::ranges::max_element(ranks, {}, [](const BadStep& one) { return one.redone.norm; });
  if (!worst.redone.obstacle.empty())
    return {{unexplained_spike(worst, "the step could not be done again: " + worst.redone.obstacle)}};
  // The average of the ranks' gradients is no larger than the largest of them.
  if (worst.redone.is_shared && kGrowth * worst.redone.norm < total_norm(worst.vitals) &&
      std::ssize(ranks) < worst.trainer->ranks().count)
    return {{unexplained_spike(
        worst,
        "the ranks that were done again here have far smaller gradients, so it has come from another")}};
  return {{explain_on(worst, coverage)}, worst.trainer};
}

}  // namespace detcheck
