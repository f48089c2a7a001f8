#include "probes/checks/determinism/variations.h"

namespace detcheck {

void VariationWatcher::on(const Event& event, Inspector* /*inspector*/) {
  if (const Op* op = event.op()) {
    on_op(*op, event);
  } else if (const auto* release = event.as<Release>()) {
    taint_.release(release->storage);
  } else if (const auto* probe = event.as<Probe>()) {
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

}  // namespace detcheck
