#include "probes/checks/determinism/remedies.h"

namespace detcheck {

Pins united(Pins pins, const Pins& more) {
  pins.insert(more.begin(), more.end());
  return pins;
}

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

}  // namespace detcheck
