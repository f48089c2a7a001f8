#include "probes/checks/races.h"

#include <fmt/format.h>

namespace detcheck {

void RaceWatcher::on(const Event& event, Inspector* /*inspector*/) {
  if (event.kind == Event::Kind::Probe && (event.part == Part::Parameter || event.part == Part::State)) {
    tensors_.try_emplace(event.reads[0].storage, Shared{event.text});
  } else if (event.kind == Event::Kind::StepEnd) {
    for (auto& [storage, tensor] : tensors_) tensor.uses.erase({event.stream, event.thread});
  } else if (event.kind == Event::Kind::Op) {
    for (const TensorUse& read : event.reads) {
      if (const auto tensor = tensors_.find(read.storage); tensor != tensors_.end())
        on_read(event, read, tensor->second);
    }
    for (const TensorUse& write : event.writes) {
      const auto tensor = tensors_.find(write.storage);
      const bool is_skipped = !write.whole && element_count(write.shape) == 0;
      if (tensor != tensors_.end() && !is_skipped) on_write(event, write, tensor->second);
    }
  }
}

void RaceWatcher::on_read(const Event& event, const TensorUse& read, Shared& tensor) {
  const Actor actor{event.stream, event.thread};
  Use& use = tensor.uses[actor];
  if (!use.version_read) use.version_read = tensor.last.version;
  // Being overwritten with the same bits does no harm.
  if (!use.assigned || tensor.last.actor == actor || use.assigned->content == content_of(read)) return;

  const Access& assigned = use.assigned->access;
  const Access& overwritten = tensor.last.access;
  races_.try_emplace(
      tensor.name,
      Finding{
          .kind = FindingKind::Race,
          .site = assigned.site,
          .step = event.step,
          .stream = event.stream,
          .tensors = {tensor.name},
          .seen = fmt::format("worker {} reads `{}` back at `{}`, and gets what worker {} wrote",
                              event.stream, tensor.name, event.site->node, overwritten.worker),
          .cause = "the workers share this tensor, and nothing stops one between another's write and read",
          .fix = {fmt::format("read the value that was assigned, and not `{}` again", tensor.name)},
          .accesses = {assigned, overwritten, {Access::Kind::Read, event.stream, event.step, *event.site}}});
}

void RaceWatcher::on_write(const Event& event, const TensorUse& write, Shared& tensor) {
  const Actor actor{event.stream, event.thread};
  Use& use = tensor.uses[actor];
  if (use.version_read.value_or(tensor.last.version) != tensor.last.version) stale_.insert(tensor.name);
  tensor.last = {actor,
                 {Access::Kind::Write, event.stream, event.step, *event.site},
                 content_of(write),
                 tensor.last.version + 1};
  // An optimizer changes a tensor in place, and promises nobody the value that it left.
  use = {write.whole && event.site->op == "Assign" ? std::optional(tensor.last) : std::nullopt};
}

std::vector<Finding> RaceWatcher::findings() const {
  std::vector<Finding> findings;
  findings.reserve(races_.size());
  for (const auto& [name, finding] : races_) findings.push_back(finding);
  return findings;
}

}  // namespace detcheck
