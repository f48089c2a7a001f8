#include "probes/checks/determinism/masking.h"

#include <algorithm>

namespace detcheck {
namespace {

constexpr std::string_view kPurpose = "testing what a difference reaches";

constexpr int kOtherOrders = 24;

// Runs the model with some ops' results moved, and sees whether any probe of any step changes.
class Experiment {
 public:
  Experiment(RunLauncher& launcher, RunSettings steady) : launcher_(launcher), steady_(std::move(steady)) {}

  bool is_absorbed(const std::vector<const Culprit*>& culprits) {
    bool is_harmless = changes_nothing(culprits, Perturbation::To::Highest) &&
                       changes_nothing(culprits, Perturbation::To::Lowest);
    for (int order = 0; is_harmless && order < kOtherOrders; ++order)
      is_harmless = changes_nothing(culprits, Perturbation::To::OtherOrder, order);
    return is_harmless;
  }

  bool is_cut_off(const std::vector<const Culprit*>& culprits) {
    return changes_nothing(culprits, Perturbation::To::FarUp) &&
           changes_nothing(culprits, Perturbation::To::FarDown) &&
           changes_nothing(culprits, Perturbation::To::OtherOrder);
  }

 private:
  bool changes_nothing(const std::vector<const Culprit*>& culprits, Perturbation::To to, int order = 0) {
    RunSettings settings = steady_;
    settings.perturbation = {.to = to, .order = order};
    for (const Culprit* culprit : culprits)
      settings.perturbation.ops.emplace(culprit->site->node, culprit->site->phase);
    // The steady run is read only as far as some perturbed one has agreed with it.
    if (!still_) still_.emplace(launcher_.start(steady_, kPurpose));
    WatchedRun perturbed = launcher_.start(settings, kPurpose);
    for (size_t step = 0; perturbed.read_step(); ++step) {
      if (step == still_->history().size() && !still_->read_step()) return false;
      if (perturbed.history()[step] != still_->history()[step]) return false;
    }
    // The first orders are those in which the op was seen to vary.
    const bool has_moved = perturbed.outcome().perturbed > 0 || order > 0;
    return has_moved && perturbed.history().size() == still_->history().size() && !still_->read_step();
  }

  RunLauncher& launcher_;
  RunSettings steady_;
  std::optional<WatchedRun> still_;
};

}  // namespace

void clear_masked(RunLauncher& launcher, const Pins& pins, std::vector<Culprit>& culprits) {
  if (!launcher.abilities().reorders || !launcher.options().verify || launcher.options().max_runs) return;
  RunSettings steady = launcher.settings(ProbeLevel::Gradients, pins);
  steady.entropy = 0;
  steady.list_launches = false;
  for (const Culprit& culprit : culprits) steady.pins.insert(culprit.site->pin);

  Experiment experiment(launcher, steady);
  std::vector<const Culprit*> harmless;
  std::set<const Culprit*> absorbed;
  for (const Culprit& culprit : culprits) {
    const bool can_perturb =
        culprit.kind == Culprit::Kind::Result && is_float(culprit.variation->difference.dtype);
    if (!is_fault(culprit) || !can_perturb) continue;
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
