#include "probes/checks/workers/drift.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "probes/checks/workers/majority.h"

namespace detcheck {
namespace {

// The first copy that differs from the lowest rank's.
template <class Copies, class Field>
auto first_unlike(const Copies& copies, Field field) {
  return std::ranges::find_if(
      copies, [&](const auto& entry) { return entry.second.*field != copies.begin()->second.*field; });
}

}  // namespace

void DriftWatcher::on(const Event& event, Inspector* /*inspector*/) {
  constexpr size_t kMostWrites = 16;
  if (event.step > step_) {
    judge_step();
    step_ = event.step;
  }
  const auto* probe = event.as<Probe>();
  if (const Op* op = event.op()) {
    // Not every rank takes the same part in a collective, or in making a tensor.
    if (op->site->origin == Origin::Received || op->site->phase == Phase::Init) return;
    for (const TensorUse& write : op->writes) {
      std::vector<Write>& writes = writes_[write.storage];
      if (writes.size() < kMostWrites) writes.push_back({op->site, content_of(write)});
    }
  } else if (const auto* release = event.as<Release>()) {
    writes_.erase(release->storage);
  } else if (probe != nullptr && (probe->replica || probe->sharing != Sharing::Own)) {
    Tracked& tensor = tensors_[probe->name];
    tensor.sharing = probe->sharing;
    tensor.is_parameter = probe->part == Part::Parameter;
    (probe->phase == Phase::Init ? tensor.initial : tensor.latest)[event.stream.number()] = {
        content_of(probe->tensor), probe->made_as, writes_[probe->tensor.storage]};
  }
}

void DriftWatcher::judge_step() {
  for (auto& [name, tensor] : tensors_) {
    judge(tensor);
    tensor.latest.clear();
  }
  writes_.clear();
}

void DriftWatcher::judge(Tracked& tensor) const {
  if (const Copies& initial = tensor.initial; !tensor.began_alike && !initial.empty()) {
    const bool is_made_alike =
        initial.begin()->second.made_as != 0 && first_unlike(initial, &Copy::made_as) == initial.end();
    tensor.began_alike =
        initial.size() > 1 && (is_made_alike || first_unlike(initial, &Copy::content) == initial.end());
    tensor.content = initial.begin()->second.content;
  }
  if (tensor.latest.size() < 2) return;
  const auto [usual, other] = usual_and_odd(tensor.latest, [](const Copy& copy) { return copy.content; });
  const Copy& own = usual->second;
  const bool is_changed = std::exchange(tensor.content, own.content) != own.content;
  const bool is_written = std::ranges::any_of(tensor.latest, [&](const auto& entry) {
    return tensor.initial.contains(entry.first) &&
           tensor.initial.at(entry.first).content != entry.second.content;
  });
  tensor.has_changed = tensor.has_changed || is_written;
  if (other == tensor.latest.end()) {
    tensor.has_rejoined = tensor.has_rejoined || tensor.parting;
    tensor.was_updated_alike = tensor.was_updated_alike || is_changed;
  } else if (!tensor.parting) {
    tensor.parting = {step_, usual->first, other->first, first_to_differ(own, other->second),
                      tensor.was_updated_alike};
  }
}

const Site* DriftWatcher::first_to_differ(const Copy& a, const Copy& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a.writes, b.writes, {}, &Write::content, &Write::content);
  // A write that only one rank makes is the one to show.
  const bool is_in_b =
      in_a == a.writes.end() || (in_b != b.writes.end() && b.writes.size() > a.writes.size());
  return !is_in_b ? in_a->site : in_b != b.writes.end() ? in_b->site : nullptr;
}

std::vector<Finding> DriftWatcher::finish() {
  judge_step();
  // Ranks that begin with other parameters hold parts of one model, and their zeros and ones are shards too.
  const bool is_split = std::ranges::any_of(tensors_, [](const auto& entry) {
    return entry.second.is_parameter && entry.second.sharing != Sharing::Own &&
           !entry.second.began_alike.value_or(true);
  });
  std::map<std::pair<bool, std::string>, Finding> by_line;
  for (const auto& [name, tensor] : tensors_) {
    // Ranks that average a tensor now and then let it drift on purpose.
    if (!tensor.parting || tensor.sharing == Sharing::Own || tensor.has_rejoined || !tensor.has_changed)
      continue;
    const Parting& parting = *tensor.parting;
    const bool is_in_doubt = tensor.sharing == Sharing::IfUpdatedAlike || (is_split && tensor.is_parameter);
    if (!parting.was_updated_alike && (is_in_doubt || !tensor.began_alike.value_or(false))) continue;
    const bool is_meant = tensor.sharing == Sharing::ByRankOnPurpose;
    Finding finding{
        .kind = FindingKind::Replica,
        .severity = is_meant ? Severity::Note : Severity::Warning,
        .site = parting.site != nullptr ? *parting.site : Site{.node = name, .phase = Phase::Update},
        .step = parting.step,
        .stream = parting.second,
        .seen = fmt::format("ranks {} and {} begin with the same values, and then hold different ones",
                            parting.first, parting.second),
        .cause = is_meant ? "each rank keeps statistics of its own batches, and a checkpoint holds one rank's"
                          : "each rank writes what it has worked out from its own data, and nothing makes "
                            "them alike again",
        .fix = {
            is_meant ? "use SyncBatchNorm, or all-reduce the statistics, if all ranks' batches should count"
            : tensor.is_parameter
                ? "average the gradients over the ranks before each update, as DistributedDataParallel does"
                : "all-reduce what is written before writing it, or broadcast the tensor afterwards"}};
    finding.site.note.clear();
    by_line.try_emplace({is_meant, is_meant ? "" : finding.site.unit}, finding)
        .first->second.tensors.push_back(name);
  }
  std::vector<Finding> findings;
  findings.reserve(by_line.size());
  for (auto& [line, finding] : by_line) findings.push_back(std::move(finding));
  return findings;
}

void DriftWatcher::add_line(Finding& finding) const {
  const auto tensor = tensors_.find(finding.site.node);
  if (tensor == tensors_.end() || !tensor->second.parting || tensor->second.parting->site == nullptr) return;
  finding.site.source = tensor->second.parting->site->source;
  finding.site.stack = tensor->second.parting->site->stack;
}

}  // namespace detcheck
