#include "probes/checks/watch/ledger.h"

#include <algorithm>
#include <utility>

namespace detcheck {
namespace {

// A rank hears of another's bad weights a step later, and the figures of an update come with the next.
constexpr int64_t kStepsOfEffects = 2;
constexpr size_t kMostFindings = 100;

}  // namespace

bool Ledger::is_effect(const Group& group, int64_t step) {
  const auto last = last_bad_steps_.find(group);
  if (last == last_bad_steps_.end() || step > last->second + kStepsOfEffects) return false;
  last->second = std::max(last->second, step);
  return true;
}

std::vector<Finding> Ledger::add(const Group& group, const BadStep& step, std::vector<Finding> findings) {
  const Vitals& vitals = step.vitals;
  const bool is_withheld =
      vitals.update == StepEnd::Update::Skipped || vitals.occasion == Occasion::Abandoned;
  std::vector<Finding> added;
  for (Finding& finding : findings) {
    std::optional<Awaits> awaits;
    const bool is_of_gradients = finding.kind == FindingKind::Nonfinite && is_error(finding) &&
                                 !finding.tensors.empty() &&
                                 std::ranges::all_of(finding.tensors, [](const std::string& name) {
                                   return name.starts_with("grad:") || name == "loss";
                                 });
    if (is_of_gradients && is_withheld) {
      finding.severity = Severity::Warning;
      if (vitals.occasion == Occasion::Step) {
        finding.seen += "; no smaller loss scale would cure it, and the update was skipped";
        awaits = Awaits::Update;
      } else if (vitals.update == StepEnd::Update::Skipped) {
        finding.seen += ", and the program dropped its batch";
      } else {
        finding.seen += ", and the program ended there";
        awaits = Awaits::Failure;
      }
    } else if (is_of_gradients && !step.has_bad_loss()) {
      awaits = Awaits::Harm;
    }
    if (is_error(finding)) last_bad_steps_[group] = vitals.step;

    const auto same = std::ranges::find_if(findings_, [&](const Finding& old) {
      return finding.kind == FindingKind::Nonfinite && id_of(old) == id_of(finding) &&
             old.site.source == finding.site.source;
    });
    const auto position = static_cast<size_t>(same - findings_.begin());
    const bool is_new = same == findings_.end();
    if (is_new && !is_error(finding) && position >= kMostFindings) continue;
    if (is_new && position >= 2 * kMostFindings) continue;
    if (is_new || finding.severity < same->severity) {
      (is_new ? findings_.emplace_back() : *same) = added.emplace_back(std::move(finding));
      std::erase_if(pending_, [&](const Pending& one) { return one.finding == position; });
    } else if (is_error(*same)) {
      continue;
    }
    if (awaits) pending_.push_back({*awaits, position, group, vitals.step, vitals.optimizer});
  }
  return added;
}

std::vector<Finding> Ledger::follow(const Group& group, const Vitals& vitals, int skipped_in_a_row) {
  std::vector<Finding> raised;
  const bool is_harmed = vitals.has_bad_weights || !vitals.spoiled.empty();
  std::erase_if(pending_, [&](const Pending& pending) {
    if (pending.group != group || vitals.step <= pending.step) return false;
    if (pending.awaits == Awaits::Harm) {
      const bool is_over = vitals.occasion == Occasion::End || vitals.step > pending.step + kStepsOfEffects;
      if (is_over && !is_harmed) {
        findings_[pending.finding].severity = Severity::Warning;
        findings_[pending.finding].seen += ", which did not reach a parameter";
      }
      return is_over || is_harmed;
    }
    if (pending.awaits != Awaits::Update || vitals.optimizer != pending.optimizer) return false;
    if (skipped_in_a_row >= kMostSkippedInARow) {
      raise(pending);
      raised.push_back(findings_[pending.finding]);
    }
    return skipped_in_a_row == 0 || skipped_in_a_row >= kMostSkippedInARow;
  });
  return raised;
}

void Ledger::finish(bool has_failed) {
  for (const Pending& pending : std::exchange(pending_, {})) {
    if (pending.awaits == Awaits::Update || (pending.awaits == Awaits::Failure && has_failed)) raise(pending);
  }
}

void Ledger::raise(const Pending& pending) {
  Finding& finding = findings_[pending.finding];
  finding.severity = Severity::Error;
  if (pending.awaits == Awaits::Update) finding.seen += ". No update followed";
}

}  // namespace detcheck
