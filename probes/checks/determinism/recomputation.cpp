#include "probes/checks/determinism/recomputation.h"

#include <algorithm>
#include <utility>

#include "core/base/hash.h"

namespace detcheck {
namespace {

// For a difference that no recomputed op is to blame for.
const Taint::Causes& explained() {
  static const Taint::Causes causes = Taint::only(-1);
  return causes;
}

uint64_t hash_of_op(const Op& op) {
  return hash_combine(hash_text(op.site->unit), hash_text(op.site->kernel));
}

uint64_t hash_with_reads(const Op& op) {
  uint64_t hash = hash_combine(hash_of_op(op), 1);
  for (const TensorUse& read : op.reads) hash = hash_combine(hash, content_of(read));
  return hash;
}

uint64_t hash_with_inputs(const Op& op) {
  return hash_combine(hash_combine(hash_with_reads(op), op.arguments), op.generator);
}

}  // namespace

void RecomputationWatcher::on(const Event& event, Inspector* /*inspector*/) {
  const auto* probe = event.as<Probe>();
  if (const Op* op = event.op()) {
    if (!op->recomputes && op->site->phase < Phase::Backward) on_forward(*op);
    if (op->recomputes || !recomputed_.empty() || !taint_.empty()) on_backward(*op, event);
  } else if (const auto* release = event.as<Release>()) {
    taint_.release(release->storage);
    recomputed_.erase(release->storage);
  } else if (probe != nullptr && probe->part != Part::State && probe->is_compared) {
    const Taint::Causes causes = taint_.of(probe->tensor.storage);
    for (const int cause : causes && causes->front() >= 0 ? *causes : std::vector<int>())
      add_tensor_name(suspects_[cause].tensors, probe->name);
  }
}

void RecomputationWatcher::on_forward(const Op& op) {
  constexpr size_t kMostKept = 1 << 20;
  if (forward_[0].size() > kMostKept) forward_[1] = std::exchange(forward_[0], {});
  forward_[0].insert({hash_of_op(op), hash_with_reads(op), hash_with_inputs(op)});
  for (const TensorUse& write : op.writes) forward_[0].insert(content_of(write));
}

void RecomputationWatcher::on_backward(const Op& op, const Event& event) {
  Taint::Causes incoming;
  for (const TensorUse& read : op.reads) incoming = Taint::joined(incoming, taint_.of(read.storage));
  for (const TensorUse& write : op.writes) {
    // Running statistics are simply updated twice.
    const bool is_state = !recomputed_.contains(write.storage) &&
                          std::ranges::count(op.reads, write.storage, &TensorUse::storage) > 0;
    Taint::Causes causes = incoming;
    if (op.recomputes && (is_state || has_seen(content_of(write)) || op.site->origin == Origin::Allocation)) {
      causes = nullptr;
    } else if (op.recomputes && !causes) {
      causes = blame(op, event);
    } else if (!causes && op.site->phase == Phase::Backward && !has_seen(content_of(write))) {
      causes = explained();  // The recomputation may take another kernel than a pass without gradients did.
    }
    taint_.write(write.storage, write.whole, causes);
    if (op.recomputes && !is_state) recomputed_.insert(write.storage);
  }
}

Taint::Causes RecomputationWatcher::blame(const Op& op, const Event& event) {
  if (!has_seen(hash_of_op(op)) || has_seen(hash_with_inputs(op))) return explained();
  const auto [entry, is_new] = by_unit_.emplace(op.site->unit, suspects_.size());
  if (is_new) {
    Finding& finding = suspects_.emplace_back(finding_at(FindingKind::Mismatch, *op.site, event));
    finding.seen =
        "activation checkpointing recomputes other values than the forward pass had, so the gradients are "
        "wrong";
    if (op.site->origin == Origin::Draw) {
      finding.cause = "it draws other numbers the second time, because its generator is not put back";
      finding.fix.advice =
          "draw from the default generator and have the checkpoint preserve its state, or draw outside the "
          "checkpoint and pass the result in";
    } else {
      finding.cause = has_seen(hash_with_reads(op))
                          ? "it is given another number the second time"
                          : "it reads a tensor that has changed since the forward pass, or is made anew";
      finding.fix.advice =
          "make the function depend on its arguments alone, and change nothing that it reads before backward";
    }
  }
  return Taint::only(entry->second);
}

std::vector<Finding> RecomputationWatcher::findings() const {
  std::vector<Finding> findings = suspects_;
  std::erase_if(findings, [](const Finding& finding) { return finding.tensors.empty(); });
  return findings;
}

}  // namespace detcheck
