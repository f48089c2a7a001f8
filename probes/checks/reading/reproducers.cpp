#include "probes/checks/reading/reproducers.h"

#include <algorithm>

#include "core/base/out_folder.h"

namespace detcheck {

ReproducerWatcher::ReproducerWatcher(const CheckOptions& options, const std::vector<Finding>& suspects) {
  for (const Finding& finding : suspects) {
    if (options.writes_reproducers && is_error(finding) && finding.site.origin == Origin::Computed) {
      wanted_.push_back({finding, options.out / id_of(finding)});
    }
  }
}

void ReproducerWatcher::on(const Event& event, Inspector* inspector) {
  const Op* op = event.op();
  if (op == nullptr || inspector == nullptr) return;
  for (Wanted& wanted : wanted_) {
    const Finding& finding = wanted.finding;
    const bool same_site = op->site->source == finding.site.source &&
                           op->site->kernel == finding.site.kernel && op->site->node == finding.site.node &&
                           op->site->phase == finding.site.phase;
    const bool shows_fault = finding.kind == FindingKind::Nondeterministic
                                 ? op->variation.has_value()
                                 : event.step == finding.step && event.stream.number() == finding.stream &&
                                       std::ranges::any_of(op->writes, [](const TensorUse& write) {
                                         return !write.digest.finite();
                                       });
    if (!same_site || !shows_fault || wanted.program) continue;
    write_beside_others(wanted.folder,
                        [&](const auto& own) { wanted.program = inspector->write_reproducer(own); });
  }
}

void ReproducerWatcher::attach(std::vector<Finding>& findings) const {
  for (Finding& finding : findings) {
    for (const Wanted& wanted : wanted_) {
      if (wanted.program && id_of(finding) == id_of(wanted.finding))
        finding.reproducer = wanted.program->string();
    }
  }
}

}  // namespace detcheck
