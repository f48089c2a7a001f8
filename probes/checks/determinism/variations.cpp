#include "probes/checks/determinism/variations.h"

namespace detcheck {

void VariationWatcher::on(const Event& event, Inspector* /*inspector*/) {
  if (const Op* op = event.op()) {
    on_op(*op, event);
  } else if (const auto* release = event.as<Release>()) {
    taint_.release(release->storage);
  } else if (const auto* probe = event.as<Probe>(); probe != nullptr && probe->found != Found::Logged) {
    if (const Taint::Causes causes = taint_.of(probe->tensor.storage)) {
      for (const int cause : *causes) culprits_[cause].reach(probe->name);
    }
  }
}

void VariationWatcher::on_op(const Op& op, const Event& event) {
  if (op.variation || (op.varies_elsewhere && !varying_.contains(op.site))) {
    const Culprit::Kind kind =
        op.variation && op.variation->redrawn ? Culprit::Kind::Draw : Culprit::Kind::Result;
    const Culprit culprit{op.variation ? kind : Culprit::Kind::Elsewhere,
                          op.site,
                          event.step,
                          event.stream.number(),
                          op.variation,
                          op.replays};
    const auto [entry, is_new] = by_key_.emplace(culprit.key(), culprits_.size());
    if (is_new) culprits_.push_back(culprit);
    varying_[op.site] = Taint::only(entry->second);
  }
  if (varying_.empty()) return;

  // A site is not replayed once it has varied, so its later results count as varying too.
  const auto own = varying_.find(op.site);
  Taint::Causes causes = own != varying_.end() ? own->second : nullptr;
  for (const TensorUse& read : op.reads) causes = Taint::joined(causes, taint_.of(read.storage));
  for (const TensorUse& write : op.writes) taint_.write(write.storage, write.whole, causes);
}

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
