#include "probes/checks/determinism/variations.h"

namespace detcheck {

void VariationWatcher::on(const Event& event, Inspector* /*inspector*/) {
  if (event.kind == Event::Kind::Op) {
    on_op(event);
  } else if (event.kind == Event::Kind::Release) {
    taint_.release(event.reads[0].storage);
  } else if (event.kind == Event::Kind::Probe) {
    if (const Taint::Causes causes = taint_.of(event.reads[0].storage)) {
      for (const int cause : *causes) culprits_[cause].reach(event.text);
    }
  }
}

void VariationWatcher::on_op(const Event& event) {
  if (event.variation || (event.varies_elsewhere && !varying_.contains(event.site))) {
    const Culprit::Kind kind =
        event.variation && event.variation->redrawn ? Culprit::Kind::Draw : Culprit::Kind::Result;
    const Culprit culprit{event.variation ? kind : Culprit::Kind::Elsewhere,
                          event.site,
                          event.step,
                          event.stream,
                          event.variation,
                          event.replays};
    const auto [entry, is_new] = by_key_.emplace(culprit.key(), culprits_.size());
    if (is_new) culprits_.push_back(culprit);
    varying_[event.site] = Taint::only(entry->second);
  }
  if (varying_.empty()) return;

  // A site is not replayed once it has varied, so its later results count as varying too.
  const auto own = varying_.find(event.site);
  Taint::Causes causes = own != varying_.end() ? own->second : nullptr;
  for (const TensorUse& read : event.reads) causes = Taint::joined(causes, taint_.of(read.storage));
  for (const TensorUse& write : event.writes) taint_.write(write.storage, write.whole, causes);
}

}  // namespace detcheck
