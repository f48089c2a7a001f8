#include "probes/checks/workers/replicas.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace detcheck {

void ReplicaWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const auto* probe = event.as<Probe>();
  const bool is_copy = probe != nullptr && probe->replica && probe->part == Part::Parameter;
  if (!is_copy || probe->phase == Phase::Init || (finding_ && finding_->step != event.step)) return;
  if (std::exchange(step_, event.step) != event.step) first_copies_.clear();
  const Copy copy{event.stream.number(), *probe->replica, content_of(probe->tensor)};
  const Copy& first = first_copies_.try_emplace(probe->name, copy).first->second;
  const bool is_local = first.stream == copy.stream;
  if ((is_local && first.replica == copy.replica) || first.content == copy.content) return;

  if (!finding_) {
    finding_ = {
        .kind = FindingKind::Replica,
        .site = {.node = probe->name, .phase = Phase::Update},
        .step = event.step,
        .stream = event.stream.number(),
        .seen = fmt::format("replicas {} and {} hold different values of this parameter",
                            is_local ? first.replica : first.stream, is_local ? copy.replica : copy.stream),
        .cause = "they applied different updates, or began from different values",
        .fix = {"average the gradients before each update, update on all or none, and keep each "
                "one's own data and state out of the update"}};
  }
  if (std::ranges::count(finding_->tensors, probe->name) == 0) finding_->tensors.push_back(probe->name);
}

}  // namespace detcheck
