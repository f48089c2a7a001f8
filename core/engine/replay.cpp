#include "core/engine/replay.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "core/base/hash.h"

namespace detcheck {
namespace {

constexpr int kNaturalReplays = 3;

// A large op has so many sums that one new order is all but sure to show; a small one may have only
// one order in several that rounds differently, and is cheap to try often.
int seeded_replays(const Machine& machine, const Instruction& instruction, const Tensor& result) {
  int64_t elements = instruction.inputs.empty() ? 1 + result.size() : 1;
  for (size_t i = 0; i < instruction.inputs.size(); ++i) {
    if (instruction.reads(i)) elements += machine[instruction.inputs[i]].size();
  }
  return static_cast<int>(std::clamp<int64_t>(200'000 / elements, 3, 24));
}

uint64_t order_seed(int64_t step, int number) { return number == 0 ? 0 : hash_combine(step, number); }

class Replays {
 public:
  Replays(Machine& machine, const Instruction& instruction, Op& op)
      : machine_(machine), instruction_(instruction), op_(op), results_{op.writes[0].digest.fingerprint} {}

  bool vary() const { return results_.size() > 1; }

  void add(const Machine::Trial& trial) {
    const Tensor again = machine_.compute(instruction_, trial);
    ++op_.replays;
    const bool is_new = results_.insert(machine_.device().backend->digest(again).fingerprint).second;
    if (is_new && !other_.has_storage()) other_ = again;
  }

  void report(const Tensor& result, Evidence evidence) {
    if (!vary()) return;
    op_.variation = {evidence, static_cast<int>(results_.size()),
                     difference_of(machine_.on_host(result), machine_.on_host(other_))};
  }

 private:
  Machine& machine_;
  const Instruction& instruction_;
  Op& op_;
  std::set<uint64_t> results_;
  Tensor other_;
};

}  // namespace

void replay_for_variation(Machine& machine, const Instruction& instruction, const Tensor& result,
                          bool provoke, int64_t step, Op& op) {
  Replays replays(machine, instruction, op);
  for (int i = 0; i < kNaturalReplays && machine.device().backend->describe().threads != 1; ++i)
    replays.add({});
  if (!provoke || replays.vary()) return replays.report(result, Evidence::Observed);
  for (int i = 0; i < seeded_replays(machine, instruction, result); ++i) {
    replays.add({.order_seed = order_seed(step, i)});
  }
  replays.report(result, Evidence::Provoked);
}

void redraw_for_variation(Machine& machine, const Instruction& instruction, const Tensor& result,
                          int64_t step, Op& op) {
  Replays replays(machine, instruction, op);
  for (int i = 0; i < seeded_replays(machine, instruction, result) && !replays.vary(); ++i) {
    replays.add({.entropy = hash_combine(step, i)});
  }
  replays.report(result, Evidence::Observed);
  if (op.variation) op.variation->redrawn = true;
}

std::optional<Tensor> perturbed(Machine& machine, const Instruction& instruction, const Tensor& result,
                                int64_t step, const Perturbation& perturbation) {
  const Tensor own = machine.on_host(result);
  const size_t width = size_of(own.dtype());
  std::vector<double> values(own.size());
  for (int64_t at = 0; at < own.size(); ++at) values[at] = own.at(at);
  bool moved = false;
  const int orders = seeded_replays(machine, instruction, result);
  for (int i = 0; i < orders && (perturbation.to != Perturbation::To::OtherOrder || !moved); ++i) {
    const uint64_t seed = order_seed(step, perturbation.order * orders + i);
    const Tensor other =
        machine.on_host(machine.compute(instruction, {.order_seed = seed, .is_native = true}));
    for (int64_t at = 0; at < own.size(); ++at) {
      if (std::memcmp(own.bytes() + at * width, other.bytes() + at * width, width) == 0) continue;
      const double far = 2 * std::max({1.0, std::abs(own.at(at)), std::abs(other.at(at))});
      // In the order of Perturbation::To.
      const std::array choices = {far, -far, std::max(values[at], other.at(at)),
                                  std::min(values[at], other.at(at)), other.at(at)};
      values[at] = choices[static_cast<size_t>(perturbation.to)];
      moved = true;
    }
  }
  if (!moved) return std::nullopt;
  return machine.device().backend->from_host(Tensor::from_doubles(own.dtype(), own.shape(), values));
}

}  // namespace detcheck
