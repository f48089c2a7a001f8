#include "probes/checks/workers/replicas.h"

#include <fmt/format.h>

#include <utility>

#include "probes/checks/workers/majority.h"

namespace detcheck {

void ReplicaWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const auto* probe = event.as<Probe>();
  const bool is_copy = probe != nullptr && probe->replica && probe->part == Part::Parameter;
  if (!is_copy || probe->phase == Phase::Init || finding_) return;
  if (event.step != step_) judge_step();
  if (finding_) return;
  step_ = event.step;
  if (!copies_.contains(probe->name)) names_.push_back(probe->name);
  copies_[probe->name][{event.stream.number(), *probe->replica}] = content_of(probe->tensor);
}

std::optional<Finding> ReplicaWatcher::finish() {
  judge_step();
  return finding_;
}

void ReplicaWatcher::judge_step() {
  for (const std::string& name : std::exchange(names_, {})) {
    const Copies& copies = copies_.at(name);
    const auto [usual, odd] = usual_and_odd(copies, std::identity());
    if (odd == copies.end()) continue;
    const auto [first, second] = std::minmax(usual->first, odd->first);
    const bool is_local = first.first == second.first;
    if (!finding_) {
      finding_ = {
          .kind = FindingKind::Replica,
          .site = {.node = name, .phase = Phase::Update},
          .step = step_,
          .stream = odd->first.first,
          .seen = fmt::format("replicas {} and {} hold different values of this parameter",
                              is_local ? first.second : first.first, is_local ? second.second : second.first),
          .cause = "they applied different updates, or began from different values",
          .fix = {"average the gradients before each update, update on all or none, and keep each "
                  "one's own data and state out of the update"}};
    }
    finding_->tensors.push_back(name);
  }
  copies_.clear();
}

}  // namespace detcheck
