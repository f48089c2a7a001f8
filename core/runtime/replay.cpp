#include "core/runtime/replay.h"

#include <algorithm>
#include <set>

#include "core/hash.h"

namespace detcheck {
namespace {

constexpr int kNaturalReplays = 3;

// A large op has so many sums that one new order is all but sure to show; a small one may have only
// one order in several that rounds differently, and is cheap to try often.
int provoked_replays(const Event& event) {
  int64_t elements = 1;
  for (const TensorUse& read : event.reads) elements += element_count(read.shape);
  return static_cast<int>(std::clamp<int64_t>(200'000 / elements, 3, 24));
}

}  // namespace

void replay_for_variation(Machine& machine, const Instruction& instruction, const Tensor& result,
                          bool provoke, Event& event) {
  Backend& backend = *machine.device().backend;
  std::set<uint64_t> results = {event.writes[0].digest.fingerprint};
  Tensor other;
  const auto replay = [&](std::optional<uint64_t> order_seed) {
    const Tensor again = machine.compute(instruction, {.order_seed = order_seed});
    ++event.replays;
    if (results.insert(backend.digest(again).fingerprint).second && !other.has_storage()) other = again;
  };

  for (int i = 0; i < kNaturalReplays && backend.describe().threads != 1; ++i) replay(std::nullopt);
  const bool observed = results.size() > 1;
  if (provoke && !observed) {
    replay(0);
    for (int i = 1; i < provoked_replays(event); ++i) replay(hash_combine(event.step, i));
  }
  if (results.size() == 1) return;
  event.variation = {observed ? Evidence::Observed : Evidence::Provoked, static_cast<int>(results.size()),
                     difference_of(machine.on_host(result), machine.on_host(other))};
}

}  // namespace detcheck
