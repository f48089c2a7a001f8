#include "probes/checks/watch/transient.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "probes/checks/determinism/variations.h"

namespace detcheck {
namespace {

// Far more than another order of a sum does, in any type.
constexpr double kGrossDifference = 0.1;
constexpr int kFurtherRedos = 2;

// Finds an op that reads memory which nothing has filled. What that holds can differ from call to call.
class UnfilledMemory : public Watcher {
 public:
  void on(const Event& event, Inspector* /*inspector*/) override {
    const Op* op = event.op();
    if (op == nullptr) return;
    for (const TensorUse& read : op->reads) {
      const auto block = blocks_.find(read.storage);
      if (block != blocks_.end() && element_count(read.shape) > block->second.filled && first == nullptr)
        first = block->second.site;
    }
    for (const TensorUse& write : op->writes) {
      if (op->site->origin == Origin::Allocation) {
        blocks_[write.storage] = {op->site};
      } else if (write.whole) {
        blocks_.erase(write.storage);
      } else if (blocks_.contains(write.storage)) {
        blocks_[write.storage].filled += element_count(write.shape);
      }
    }
  }

  const Site* first = nullptr;  // Where it was allocated.

 private:
  struct Block {
    const Site* site = nullptr;
    int64_t filled = 0;
  };

  std::unordered_map<uint64_t, Block> blocks_;
};

bool repeats(const BadStep& step, const Measure& first, Coverage& coverage) {
  const auto is_alike = [&](const Measure& own, const Measure& other) {
    return own.phase > first.phase || own.again == other.again;
  };
  for (int redo = 0; redo < kFurtherRedos; ++redo) {
    ++coverage.replays;
    if (!std::ranges::equal(step.redone.measures, step.trainer->redo(Redo::AsRun).measures, is_alike))
      return false;
  }
  return true;
}

Finding transient(const BadStep& step, const Measure& first) {
  Finding finding{.kind = FindingKind::Transient,
                  .site = {.node = first.name, .phase = first.phase, .source = first.source},
                  .step = step.vitals.step,
                  .stream = step.rank(),
                  .host = step.trainer->ranks().hosts.at(step.rank()),
                  .device = step.trainer->device(),
                  .tensors = {first.name}};
  finding.seen = fmt::format(
      "on {}, the first tensor to differ is {}, of size {:.4g} in the job and {:.4g} when done again",
      finding.device, first.name, first.before, first.again);
  finding.cause = fmt::format(
      "the same step, done again {} times, was sound and gave the same values, and none of its ops varies. "
      "That means faulty hardware or a race, unless the model reads a global variable that has changed",
      kFurtherRedos + 1);
  finding.fix.advice =
      "go on from a checkpoint before this step; if it happens again on this device, replace it";
  return finding;
}

}  // namespace

const Measure* first_difference(const Redone& redone) {
  const auto first = std::ranges::find_if(redone.measures, [](const Measure& one) {
    if (!std::isfinite(one.before)) return std::isfinite(one.again);
    return std::abs(one.before - one.again) >
           kGrossDifference * std::max(std::abs(one.before), std::abs(one.again));
  });
  return first == redone.measures.end() ? nullptr : &*first;
}

std::vector<Finding> judge_sound_redo(const BadStep& step, const Measure& first, Coverage& coverage,
                                      std::string& doubt) {
  const bool has_repeated = repeats(step, first, coverage);
  VariationWatcher variations;
  UnfilledMemory unfilled;
  WatchedRun run(step.trainer->trace(Redo::TracedWithReplays));
  run.add(variations);
  run.add(unfilled);
  run.read_all();
  ++coverage.replays;
  coverage.ops = std::max(coverage.ops, run.coverage().ops);

  std::vector<Finding> findings;
  for (const Culprit& culprit : variations.culprits()) {
    if (culprit.kind != Culprit::Kind::Elsewhere && culprit.site->phase <= first.phase)
      findings.push_back(advised_finding_of(culprit));
  }
  if (!findings.empty()) {
    doubt = fmt::format("`{}` at {} does not repeat", findings[0].site.op, findings[0].site.source);
  } else if (unfilled.first != nullptr) {
    doubt = fmt::format("it reads memory that `{}` at {} has left unfilled", unfilled.first->op,
                        unfilled.first->source);
  } else if (!has_repeated) {
    doubt = "it gives other values each time";
  } else {
    findings.push_back(transient(step, first));
  }
  return findings;
}

}  // namespace detcheck
