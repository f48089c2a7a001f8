#include "probes/checks/determinism/early_findings.h"

namespace detcheck {

void EarlyFindings::on(const Event& event) {
  variations_.on(event, nullptr);
  if (event.kind == Event::Kind::StepEnd) {
    for (const Culprit& culprit : variations_.culprits()) tell_(finding_of(culprit));
  }
  if (event.kind != Event::Kind::Probe || event.part != Part::Parameter || has_nan_) return;
  if (event.reads[0].digest.nans == 0) {
    finite_parameters_.insert(event.text);
  } else if (finite_parameters_.contains(event.text)) {
    has_nan_ = true;
    tell_({.kind = FindingKind::Nonfinite,
           .site = {.node = event.text, .phase = Phase::Update},
           .step = event.step});
  }
}

}  // namespace detcheck
