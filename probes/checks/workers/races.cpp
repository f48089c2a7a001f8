#include "probes/checks/workers/races.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace detcheck {

void RaceWatcher::on(const Event& event, Inspector* /*inspector*/) {
  if (event.kind == Event::Kind::Op) {
    on_op(event);
  } else if (event.kind == Event::Kind::Release) {
    sources_.release(event.reads[0].storage);
  } else if (live_) {
    return;
  } else if (event.kind == Event::Kind::Probe &&
             (event.part == Part::Parameter || event.part == Part::State)) {
    tensors_.try_emplace(event.reads[0].storage, Shared{event.text});
  } else if (event.kind == Event::Kind::StepEnd) {
    for (auto& [storage, tensor] : tensors_) tensor.uses.erase(actor_of(event));
  }
}

void RaceWatcher::on_op(const Event& event) {
  const std::vector<TensorUse>& named = event.part == Part::State ? event.writes : event.reads;
  if (live_ && !event.text.empty() && !named.empty())
    tensors_.try_emplace(named[0].storage, Shared{event.text, static_cast<int>(tensors_.size())});
  if (tensors_.empty()) return;

  Taint::Causes sources;
  for (const TensorUse& read : event.reads) {
    const auto tensor = tensors_.find(read.storage);
    const bool is_shared = tensor != tensors_.end();
    if (is_shared) on_read(event, read, tensor->second);
    if (live_)
      sources =
          Taint::joined(sources, is_shared ? Taint::only(tensor->second.number) : sources_.of(read.storage));
  }
  for (const TensorUse& write : event.writes) {
    const auto tensor = tensors_.find(write.storage);
    if (tensor == tensors_.end()) {
      sources_.write(write.storage, write.whole, sources);
    } else if (write.whole || element_count(write.shape) > 0) {
      // An optimizer changes a tensor in place, and promises nobody the value that it left. Nor does a
      // program that assigns a variable what it has worked out from that variable.
      const bool is_update =
          live_ ? event.phase == Phase::Init || event.part != Part::State ||
                      (sources && std::ranges::binary_search(*sources, tensor->second.number))
                : event.site->op != "Assign";
      on_write(event, write, tensor->second, write.whole && !is_update);
    }
  }
}

Access RaceWatcher::access_of(const Event& event, Access::Kind kind) const {
  return {kind, live_ ? event.thread : event.stream, event.step, *event.site};
}

RaceWatcher::Use& RaceWatcher::use_of(const Event& event, Shared& tensor) const {
  Use& use = tensor.uses[actor_of(event)];
  if (live_ && use.handover != event.value) use = {.handover = event.value};
  return use;
}

void RaceWatcher::on_read(const Event& event, const TensorUse& read, Shared& tensor) {
  Use& use = use_of(event, tensor);
  if (!use.version_read) use.version_read = tensor.last.version;
  if (!use.assigned || tensor.overwritten.version <= use.assigned->version) return;
  // Being overwritten with the same bits does no harm.
  if (use.assigned->content == content_of(read) || use.assigned->content == tensor.overwritten.content)
    return;

  const Access& assigned = use.assigned->access;
  const Access& overwritten = tensor.overwritten.access;
  const Access read_back = access_of(event, Access::Kind::Read);
  races_.try_emplace(
      tensor.name,
      Finding{
          .kind = FindingKind::Race,
          .site = assigned.site,
          .step = event.step,
          .stream = event.stream,
          .tensors = {tensor.name},
          .seen = fmt::format("worker {} reads `{}` back at `{}`, and gets what worker {} wrote",
                              read_back.worker, tensor.name, event.site->node, overwritten.worker),
          .cause = "the workers share this tensor, and nothing stops one between another's write and read",
          .fix = {live_ ? fmt::format("give each thread its own `{}`, or hold a lock from the write to the "
                                      "last read",
                                      tensor.name)
                        : fmt::format("read the value that was assigned, and not `{}` again", tensor.name)},
          .accesses = {assigned, overwritten, read_back}});
}

void RaceWatcher::on_write(const Event& event, const TensorUse& write, Shared& tensor, bool assigns) {
  Use& use = use_of(event, tensor);
  if (use.version_read.value_or(tensor.last.version) != tensor.last.version) stale_.insert(tensor.name);
  // Even under a lock, the order in which threads update a variable decides its value. The main thread,
  // which is 0, may well write before or after the workers do.
  const bool are_workers = event.thread != 0 && tensor.last.actor.second != 0;
  if (live_ && (std::exchange(use.has_written, true) || are_workers) && tensor.last.actor != actor_of(event))
    stale_.insert(tensor.name);
  use.version_read.reset();
  tensor.last = {actor_of(event), access_of(event, Access::Kind::Write), content_of(write),
                 tensor.last.version + 1};
  if (assigns || !live_) {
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
