#include "probes/checks/determinism/masking.h"

#include <algorithm>

#include "probes/checks/determinism/compared_runs.h"

namespace detcheck {
namespace {

constexpr std::string_view kPurpose = "testing what a difference reaches";

constexpr int kOtherOrders = 24;

// Runs the model with some ops' results moved, and sees whether any probe of any step changes.
class Experiment {
 public:
  Experiment(Runner& runner, RunSettings steady) : runner_(runner), steady_(std::move(steady)) {}

  bool is_absorbed(const std::vector<const Culprit*>& culprits) {
    bool is_harmless =
        changes_nothing(culprits, Shake::To::Highest) && changes_nothing(culprits, Shake::To::Lowest);
    for (int order = 0; is_harmless && order < kOtherOrders; ++order)
      is_harmless = changes_nothing(culprits, Shake::To::OtherOrder, order);
    return is_harmless;
  }

  bool is_cut_off(const std::vector<const Culprit*>& culprits) {
    return changes_nothing(culprits, Shake::To::FarUp) && changes_nothing(culprits, Shake::To::FarDown) &&
           changes_nothing(culprits, Shake::To::OtherOrder);
  }

 private:
  bool changes_nothing(const std::vector<const Culprit*>& culprits, Shake::To to, int order = 0) {
    RunSettings settings = steady_;
    settings.shake = {.to = to, .order = order};
    for (const Culprit* culprit : culprits)
      settings.shake.ops.emplace(culprit->site->node, culprit->site->phase);
    // The steady run is read only as far as some shaken one has agreed with it.
    if (!still_) still_.emplace(runner_.start(steady_, kPurpose));
    WatchedRun shaken = runner_.start(settings, kPurpose);
    for (size_t step = 0; shaken.read_step(); ++step) {
      if (step == still_->history().size() && !still_->read_step()) return false;
      if (shaken.history()[step] != still_->history()[step]) return false;
    }
    // The first orders are those in which the op was seen to vary.
    const bool has_moved = shaken.outcome().shaken > 0 || order > 0;
    return has_moved && shaken.history().size() == still_->history().size() && !still_->read_step();
  }

  Runner& runner_;
  RunSettings steady_;
  std::optional<WatchedRun> still_;
};

}  // namespace

void clear_masked(Runner& runner, const Pins& pins, std::vector<Culprit>& culprits) {
  if (runner.target().is_live() || !runner.options().verify || runner.options().max_runs) return;
  RunSettings steady = runner.settings(ProbeLevel::Gradients, pins);
  steady.entropy = 0;
  steady.list_launches = false;
  for (const Culprit& culprit : culprits) steady.pins.insert(culprit.site->pin);

  Experiment experiment(runner, steady);
  std::vector<const Culprit*> harmless;
  std::set<const Culprit*> absorbed;
  for (const Culprit& culprit : culprits) {
    const bool can_shake =
        culprit.kind == Culprit::Kind::Result && is_float(culprit.variation->difference.dtype);
    if (!is_fault(culprit) || !can_shake) continue;
    if (!experiment.is_cut_off({&culprit})) {
      if (!experiment.is_absorbed({&culprit})) continue;
      absorbed.insert(&culprit);
    }
    harmless.push_back(&culprit);
  }
  // Each of two zeros hides the other in a product.
  const bool are_cut_off = absorbed.empty() && (harmless.size() < 2 || experiment.is_cut_off(harmless));
  if (!are_cut_off && harmless.size() > 1 && !experiment.is_absorbed(harmless)) return;
  for (Culprit& culprit : culprits) {
    if (std::ranges::count(harmless, &culprit) == 0) continue;
    culprit.is_absorbed = absorbed.empty() ? !are_cut_off : absorbed.contains(&culprit);
    culprit.reached.clear();
  }
}

}  // namespace detcheck
