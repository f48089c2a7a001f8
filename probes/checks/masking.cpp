#include "probes/checks/masking.h"

#include <algorithm>

#include "probes/checks/round.h"

namespace detcheck {
namespace {

constexpr std::string_view kPurpose = "testing what a difference reaches";

// True only if the ops were shaken, and no probe of any step changed.
bool is_harmless(Runner& runner, const RunSettings& steady, const std::vector<const Culprit*>& culprits) {
  RunSettings settings = steady;
  for (const Culprit* culprit : culprits)
    settings.shake.ops.emplace(culprit->site->node, culprit->site->phase);
  for (const int direction : {1, -1, 0}) {
    settings.shake.direction = direction;
    WatchedRun still = runner.start(steady, kPurpose);
    WatchedRun shaken = runner.start(settings, kPurpose);
    for (bool more = true; more;) {
      more = still.read_step();
      if (shaken.read_step() != more || (more && still.history().back() != shaken.history().back()))
        return false;
    }
    if (shaken.outcome().shaken == 0) return false;
  }
  return true;
}

}  // namespace

void clear_masked(Runner& runner, const Pins& pins, std::vector<Culprit>& culprits) {
  if (runner.target().is_live() || !runner.options().verify || runner.options().max_runs) return;
  RunSettings steady = runner.settings(ProbeLevel::Gradients, pins);
  steady.entropy = 0;
  steady.list_launches = false;
  for (const Culprit& culprit : culprits) steady.pins.insert(culprit.site->pin);

  std::vector<const Culprit*> masked;
  for (const Culprit& culprit : culprits) {
    const bool can_shake =
        culprit.kind == Culprit::Kind::Result && is_float(culprit.variation->difference.dtype);
    if (is_fault(culprit) && can_shake && is_harmless(runner, steady, {&culprit})) masked.push_back(&culprit);
  }
  // Each of two zeros hides the other in a product.
  if (masked.size() > 1 && !is_harmless(runner, steady, masked)) return;
  for (Culprit& culprit : culprits) {
    if (std::ranges::count(masked, &culprit) > 0) culprit.reached.clear();
  }
}

}  // namespace detcheck
