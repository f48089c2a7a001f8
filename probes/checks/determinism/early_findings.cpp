#include "probes/checks/determinism/early_findings.h"

#include "probes/checks/determinism/variations.h"

namespace detcheck {

RunSettings with_early_findings(RunSettings settings, const CheckOptions& options) {
  if (!options.on_finding) return settings;
  settings.preview = [tell = options.on_finding, next = settings.preview, variations = VariationWatcher(),
                      finite = std::set<std::string>(),
                      has_nan = false](const Event& event, const Outcome& so_far) mutable {
    if (next) next(event, so_far);
    variations.on(event, nullptr);
    if (event.as<StepEnd>() != nullptr) {
      for (const Culprit& culprit : variations.culprits()) tell(finding_of(culprit));
    }
    const auto* probe = event.as<Probe>();
    if (probe == nullptr || probe->part != Part::Parameter || has_nan) return;
    if (probe->tensor.digest.nans == 0) finite.insert(probe->name);
    has_nan = probe->tensor.digest.nans > 0 && finite.contains(probe->name);
    if (has_nan)
      tell(finding_at(FindingKind::Nonfinite, {.node = probe->name, .phase = Phase::Update}, event));
  };
  return settings;
}

}  // namespace detcheck
