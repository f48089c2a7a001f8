#include "probes/checks/resume/causes.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "probes/checks/resume/lineage.h"

namespace detcheck {
namespace {

using Value = History::Value;
using Values = History::Values;
using Change = TensorChange::Kind;

// Keras gives the layers of a second model other names, so one that is back at `initial` is told by its
// value.
const Value* counterpart(const Value& value, const Value* initial, const Values& ours,
                         const Values& strangers) {
  const Value* namesake = named(ours, *value.name);
  if (namesake != nullptr || initial == nullptr) return namesake;
  const auto found = std::ranges::find(strangers, initial->content, &Value::content);
  return found != strangers.end() ? &*found : nullptr;
}

// The tensors that each have the value of another. Matching by content alone passes over them.
std::vector<TensorChange> swapped_in(const Values& theirs, const Values& ours) {
  std::map<uint64_t, const Value*> misplaced;
  for (const Value& value : theirs) {
    const Value* now = named(ours, *value.name);
    if (now != nullptr && now->content != value.content && !value.is_zero)
      misplaced.emplace(value.content, &value);
  }
  std::vector<TensorChange> changes;
  for (const Value& value : ours) {
    const auto owner = misplaced.find(value.content);
    const Value* due = named(theirs, *value.name);
    if (owner != misplaced.end() && due != nullptr && due->content != value.content && value.is_compared)
      changes.push_back(
          {*value.name, Change::Swapped, fmt::format("it has the values of `{}`", *owner->second->name)});
  }
  return changes;
}

// What the resumed run brings to this step, and the uninterrupted one does not.
std::vector<TensorChange> lost_before(const Alignment& pair, size_t step, bool is_probed_at_update) {
  const History::Step& first = pair.whole->steps[0];
  Values theirs = pair.theirs(step).before;
  Values ours = pair.ours(step).before;
  Values initial = first.before;
  // A program's scale is probed after the step that used it.
  const auto add_scale = [&](const Values& after, Values& values) {
    if (const Value* scale = is_probed_at_update ? named(after, std::string(kLossScaleName)) : nullptr)
      values.push_back(*scale);
  };
  add_scale(pair.theirs(step).after, theirs);
  add_scale(pair.ours(step).after, ours);
  add_scale(first.after, initial);

  std::vector<TensorChange> changes;
  std::vector<TensorChange> buffers;
  const Values strangers = unmatched(ours, theirs);
  for (const Value& value : unmatched(theirs, ours)) {
    const Value* was = named(initial, *value.name);
    const Value* now = counterpart(value, was, ours, strangers);
    // A slot that is made at its first update is in neither.
    const bool is_initial = now == nullptr ? was == nullptr : was != nullptr && was->content == now->content;
    const bool is_buffer =
        is_probed_at_update && value.part == Part::State && !value.name->starts_with("optimizer.");
    const bool is_zero = is_probed_at_update && now != nullptr && now->is_zero;
    TensorChange change{*value.name, is_initial ? Change::Initial : Change::Different,
                        is_zero ? "zero here, and not in the uninterrupted run" : ""};
    if (now != nullptr && now->dtype && value.dtype && now->dtype != value.dtype)
      change = {*value.name, Change::Retyped,
                fmt::format("{} here, and {} in the uninterrupted run", name_of(*now->dtype),
                            name_of(*value.dtype))};
    (is_buffer ? buffers : changes).push_back(change);
  }
  // A program's forward pass has already changed its buffers, so they may differ as an effect of its data.
  const Values differing = pair.differing(step);
  if (std::ranges::count(differing, Part::Loss, &Value::part) == 0 ||
      std::ranges::count(buffers, Change::Initial, &TensorChange::kind) > 0) {
    changes.insert(changes.end(), buffers.begin(), buffers.end());
  }
  return changes;
}

// Where no op shows the cause, the first thing that differs says where to look.
void explain_by_symptom(const Values& differing, Finding& finding) {
  const auto has = [&](Part part) { return std::ranges::count(differing, part, &History::Value::part) > 0; };
  if (!has(Part::Loss) && !has(Part::Gradient) && !has(Part::Result)) {
    finding.cause = "the same gradients give another update, so the optimizer's settings or state differ";
    finding.fix.advice = "save and restore the learning-rate scheduler and the optimizer";
  } else {
    finding.cause = "the same weights give another loss or gradient, so the data, a buffer or a mode differs";
    finding.fix.advice =
        "save and restore the place in the data and every buffer, and check the training mode";
  }
  finding.site.identity = finding.cause;
}

void explain_by_root(const Root& root, Finding& finding) {
  finding.site = *root.site;
  finding.site.note.clear();
  const auto say = [&](const char* cause, const char* advice) {
    finding.cause = cause;
    finding.fix.advice = advice;
  };
  if (root.kind == Root::Kind::Batch) {
    finding.site.phase = Phase::Input;
    say("the step is given another batch",
        "save the place in the data, and give the sampler the same epoch before skipping to that place");
  } else if (root.kind == Root::Kind::Argument && root.site->phase == Phase::Update) {
    say("the optimizer is given another number, such as its learning rate",
        "save and restore the learning-rate scheduler; build it before the optimizer's state is loaded");
  } else if (root.kind == Root::Kind::Argument) {
    say("this op is given the same tensors and another plain number",
        "save and restore the counter or the setting that the number comes from");
  } else if (root.kind == Root::Kind::Draw) {
    say("this op draws other numbers, because its generator is in another state",
        "save the generator's state, as `torch.get_rng_state()`, a generator's `get_state()` or a "
        "`tf.train.Checkpoint` does, and restore it just before training goes on");
  } else if (root.kind == Root::Kind::Carried) {
    say("a tensor that the uninterrupted run carries on from earlier steps is made anew here",
        "save that tensor, and restore it");
  } else {
    say("what this op reads was made by other ops, so a mode or a flag differs",
        "restore the training mode, and each flag that chooses a path");
  }
}

// A value that was saved in a narrower type has its own type again, but not its bits.
void mark_if_cast(TensorChange& change, const Lineage::Value& value) {
  if (change.kind != Change::Different || !value.maker || value.maker->reads.size() != 1) return;
  const std::optional<DType> from = value.maker->reads[0].use.dtype;
  if (from && value.use.dtype && is_float(*from) && size_of(*from) < size_of(*value.use.dtype))
    change = {change.name, Change::Retyped, fmt::format("it was loaded from {}", name_of(*from))};
}

void explain_by_changes(Finding& finding) {
  const std::string tensors = counted(std::ssize(finding.changes), "tensor");
  const int64_t initial = std::ranges::count(finding.changes, Change::Initial, &TensorChange::kind);
  if (finding.changes[0].kind == Change::Swapped) {
    finding.cause = fmt::format("the restart swapped the values of {}", tensors);
    finding.fix.advice =
        "restore them by name, or keep the parameters and their groups in the same order in both runs";
  } else if (finding.changes[0].kind == Change::Retyped) {
    finding.cause = fmt::format("the restart cast {} to another type", tensors);
    finding.fix.advice =
        "save and restore them in their own type; PyTorch's optimizers cast state to its parameter's type as "
        "they load it";
  } else {
    finding.cause = fmt::format("the restart did not restore {}", tensors);
    if (initial > 0)
      finding.cause += fmt::format(", of which {} started again from the initial value", initial);
    finding.fix.advice = "save these tensors, and restore them after the model and the optimizer are built";
  }
}

Finding blank_finding(const Alignment& pair, size_t step, const std::vector<TensorChange>& changes) {
  Finding finding{.kind = FindingKind::Resume,
                  .site = {.node = "the checkpoint", .phase = Phase::Init},
                  .step = pair.whole->first_step + static_cast<int64_t>(pair.offset + step),
                  .stream = pair.stream,
                  .changes = changes};
  for (const TensorChange& change : changes) finding.tensors.push_back(change.name);
  finding.site.identity = fmt::format("{}", fmt::join(finding.tensors, ","));
  return finding;
}

// One for each kind of change, at the line where the resumed run made the first of its tensors.
std::vector<Finding> findings_of(const Alignment& pair, size_t step, std::vector<TensorChange> lost,
                                 const Lineage& resumed) {
  const auto value_of = [&](const TensorChange& change) {
    const auto probe =
        std::ranges::find(resumed.probes(), change.name, &std::pair<std::string, Lineage::Value>::first);
    return probe != resumed.probes().end() ? probe->second : Lineage::Value();
  };
  std::map<Change, std::vector<TensorChange>> by_kind;
  for (TensorChange& change : lost) {
    mark_if_cast(change, value_of(change));
    by_kind[change.kind == Change::Initial ? Change::Different : change.kind].push_back(change);
  }
  std::vector<Finding> findings;
  for (const auto& [kind, changes] : by_kind) {
    Finding& finding = findings.emplace_back(blank_finding(pair, step, changes));
    explain_by_changes(finding);
    if (const auto maker = value_of(changes[0]).maker) {
      finding.site.source = maker->site->source;
      finding.site.stack = maker->site->stack;
    }
  }
  return findings;
}

// What the restarts up to the first difference have lost.
struct Losses {
  std::vector<TensorChange> changes;
  size_t step = 0;
  bool has_weights = false;  // The last restart has the right ones, so the runs are lined up.

  void add(const std::vector<TensorChange>& more, size_t at) {
    for (const TensorChange& change : more) {
      if (changes.empty()) step = at;
      if (std::ranges::count(changes, change.name, &TensorChange::name) == 0) changes.push_back(change);
    }
  }
};

// Each optimizer restarts in a step of its own, and the later ones are already past the first difference.
Losses losses_of(const Alignment& pair, std::optional<size_t> differs_at, bool is_probed_at_update) {
  Losses losses;
  for (size_t at = 0; at <= differs_at.value_or(pair.length() - 1); ++at) {
    if (!pair.restarts_at(at)) continue;
    if (differs_at) losses.add(swapped_in(pair.theirs(at).before, pair.ours(at).before), at);
    losses.add(lost_before(pair, at, is_probed_at_update), at);
    losses.has_weights = std::ranges::count(unmatched(pair.theirs(at).before, pair.ours(at).before),
                                            Part::Parameter, &Value::part) == 0;
  }
  return losses;
}

}  // namespace

Judgement judge(const Alignment& pair, const ResumedRuns& runs, bool is_probed_at_update) {
  const std::optional<size_t> step = pair.first_difference();
  Losses lost = losses_of(pair, step, is_probed_at_update);
  if (!step) {
    if (lost.changes.empty()) return {};
    Finding note = blank_finding(pair, lost.step, lost.changes);
    note.severity = Severity::Note;
    note.cause = "these tensors were not restored, and no later step differs for it";
    return {{note}, true};
  }

  const Values differing = pair.differing(*step);
  const Lineage resumed(runs.resumed != nullptr ? runs.resumed->reread() : nullptr, pair.stream,
                        pair.warm_up + (lost.changes.empty() ? *step : lost.step));
  Judgement judgement{.is_direct = !lost.changes.empty() && lost.has_weights};
  std::optional<Root> root;
  if (lost.changes.empty() && is_probed_at_update) {
    const Lineage whole(runs.whole != nullptr ? runs.whole->reread() : nullptr, runs.whole_stream,
                        pair.offset + *step);
    root = root_of(differing[0], whole, resumed, pair.offset);
    if (!root || root->kind == Root::Kind::State) lost.add(lost_before(pair, *step, true), *step);
    if (root && root->kind == Root::Kind::State) lost.add({{root->name, Change::Different}}, *step);
  }
  if (lost.changes.empty()) {
    Finding& finding = judgement.findings.emplace_back(blank_finding(pair, *step, {}));
    for (const Value& value : differing) finding.tensors.push_back(*value.name);
    root ? explain_by_root(*root, finding) : explain_by_symptom(differing, finding);
    judgement.may_be_generator = !root || root->kind != Root::Kind::Carried;
  } else {
    judgement.findings = findings_of(pair, *step, lost.changes, resumed);
  }
  for (Finding& finding : judgement.findings) {
    if (root && finding.site.source.empty()) finding.site.source = root->site->source;
    finding.seen = *step < pair.length()
                       ? fmt::format("step {} differs from the uninterrupted run's, first in `{}`",
                                     finding.step, *differing[0].name)
                       : fmt::format("all steps agree, but `{}` differs after the last", *differing[0].name);
  }
  return judgement;
}

}  // namespace detcheck
