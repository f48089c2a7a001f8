#include "probes/checks/workers/races.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace detcheck {

void RaceWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const Actor actor = event.stream.worker + event.stream.thread;
  const auto* probe = event.as<Probe>();
  if (const Op* op = event.op(); op != nullptr && !tensors_.empty()) {
    on_op(*op, {actor, event.step, op->site}, event.stream.number());
  } else if (const auto* release = event.as<Release>()) {
    sources_.release(release->storage);
  } else if (const auto* variable = event.as<SharedVariable>()) {
    tensors_.try_emplace(variable->storage, Shared{variable->name, static_cast<int>(tensors_.size())});
  } else if (probe != nullptr && probe->lasts() && !of_threads_) {
    tensors_.try_emplace(probe->tensor.storage, Shared{probe->name});
  } else if (event.as<Handover>() != nullptr) {
    ++handovers_[actor];
  } else if (event.as<StepEnd>() != nullptr && !of_threads_) {
    for (auto& [storage, tensor] : tensors_) tensor.uses.erase(actor);
  }
}

void RaceWatcher::on_op(const Op& op, const Moment& now, int stream) {
  Taint::Causes sources;
  for (const TensorUse& read : op.reads) {
    const auto tensor = tensors_.find(read.storage);
    const bool is_shared = tensor != tensors_.end();
    if (is_shared) on_read(now, stream, read, tensor->second);
    if (of_threads_)
      sources =
          Taint::joined(sources, is_shared ? Taint::only(tensor->second.number) : sources_.of(read.storage));
  }
  for (const TensorUse& write : op.writes) {
    const auto tensor = tensors_.find(write.storage);
    if (tensor == tensors_.end()) {
      sources_.write(write.storage, write.whole, sources);
    } else if (write.whole || element_count(write.shape) > 0) {
      // An optimizer changes a tensor in place, and promises nobody the value that it left. Nor does a
      // program that assigns a variable what it has worked out from that variable.
      const bool is_update = !op.assigns || op.site->phase == Phase::Init ||
                             (sources && std::ranges::binary_search(*sources, tensor->second.number));
      on_write(now, write, tensor->second, write.whole && !is_update);
    }
  }
}

RaceWatcher::Use& RaceWatcher::use_of(Actor actor, Shared& tensor) {
  Use& use = tensor.uses[actor];
  if (use.handovers != handovers_[actor]) use = {.handovers = handovers_[actor]};
  return use;
}

void RaceWatcher::on_read(const Moment& now, int stream, const TensorUse& read, Shared& tensor) {
  Use& use = use_of(now.actor, tensor);
  if (!use.version_read) use.version_read = tensor.last.version;
  if (!use.assigned || tensor.overwritten.version <= use.assigned->version) return;
  // Being overwritten with the same bits does no harm.
  if (use.assigned->content == content_of(read) || use.assigned->content == tensor.overwritten.content)
    return;

  const auto access = [](Access::Kind kind, const Moment& at) {
    return Access{kind, at.actor, at.step, *at.site};
  };
  races_.try_emplace(
      tensor.name,
      Finding{
          .kind = FindingKind::Race,
          .site = *use.assigned->at.site,
          .step = now.step,
          .stream = stream,
          .tensors = {tensor.name},
          .seen = fmt::format("worker {} reads `{}` back at `{}`, and gets what worker {} wrote", now.actor,
                              tensor.name, now.site->node, tensor.overwritten.at.actor),
          .cause = "the workers share this tensor, and nothing stops one between another's write and read",
          .fix = {of_threads_
                      ? fmt::format(
                            "give each thread its own `{}`, or hold a lock from the write to the last read",
                            tensor.name)
                      : fmt::format("read the value that was assigned, and not `{}` again", tensor.name)},
          .accesses = {access(Access::Kind::Write, use.assigned->at),
                       access(Access::Kind::Write, tensor.overwritten.at), access(Access::Kind::Read, now)}});
}

void RaceWatcher::on_write(const Moment& now, const TensorUse& write, Shared& tensor, bool assigns) {
  Use& use = use_of(now.actor, tensor);
  if (use.version_read.value_or(tensor.last.version) != tensor.last.version) stale_.insert(tensor.name);
  // Even under a lock, the order in which threads update a variable decides its value. The main thread,
  // which is 0, may well write before or after the workers do.
  const bool are_workers = now.actor != 0 && tensor.last.at.actor != 0;
  if (of_threads_ && (std::exchange(use.has_written, true) || are_workers) &&
      tensor.last.at.actor != now.actor)
    stale_.insert(tensor.name);
  use.version_read.reset();
  tensor.last = {now, content_of(write), tensor.last.version + 1};
  if (assigns || !of_threads_) {
    tensor.overwritten = tensor.last;
    use.assigned = assigns ? std::optional(tensor.last) : std::nullopt;
  } else if (use.assigned) {
    // A thread that clears a variable and adds to it still counts on having it to itself.
    use.assigned->content = tensor.last.content;
    use.assigned->version = tensor.last.version;
  }
}

std::vector<Finding> RaceWatcher::findings() const {
  std::vector<Finding> findings;
  findings.reserve(races_.size());
  for (const auto& [name, finding] : races_) findings.push_back(finding);
  return findings;
}

bool RaceWatcher::has_shared() const {
  return std::ranges::any_of(tensors_, [](const auto& entry) { return entry.second.uses.size() > 1; });
}

Finding stale_note(const std::set<std::string>& tensors, int64_t step, std::string seen) {
  return {.kind = FindingKind::Race,
          .severity = Severity::Note,
          .site = {.node = "stale reads and lost updates", .phase = Phase::Update},
          .step = step,
          .tensors = {tensors.begin(), tensors.end()},
          .seen = std::move(seen),
          .cause =
              "a worker writes what it worked out from values that another has since changed; asynchronous "
              "training accepts that",
          .fix = {"use synchronous workers if the run must repeat"}};
}

}  // namespace detcheck
