#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/events/site.h"
#include "core/tensor/difference.h"
#include "core/tensor/digest.h"

namespace detcheck {

// What is known of a type that is no DType.
enum class OtherType : uint8_t { None, Integer, Float8E4M3Fn, Float8E4M3Fnuz, Float8E5M2, Float8E5M2Fnuz };

// A tensor as one op read it or left it.
struct TensorUse {
  uint64_t storage = 0;        // Unique among the run's live storages, in all of its processes.
  std::optional<DType> dtype;  // Nothing for a type that detcheck only fingerprints.
  Shape shape;
  // The view's place in the storage, in elements. No strides means row-major.
  int64_t offset = 0;
  Shape strides;
  bool whole = true;     // The view covers its storage.
  bool literal = false;  // Written out among the op's inputs.
  Digest digest;         // Of the view's elements, in row-major order.
  OtherType other_type = OtherType::None;

  bool holds_integers() const {
    return other_type == OtherType::Integer || dtype == DType::Int32 || dtype == DType::Int64;
  }
};

enum class Evidence : uint8_t { Observed, Provoked };

// An op gave different bits from identical inputs. Once a site has varied it need not be replayed again.
struct Variation {
  Evidence evidence = Evidence::Observed;
  int distinct = 0;  // Different results, with the op's own.
  Difference difference;
  bool redrawn = false;  // It is a draw without a seed, and was drawn again.
};

// How near a result of float16 or float8 comes to either end of its type's range.
struct Range {
  double largest = 0;       // Of the finite sizes; for a cast, of its operand's.
  bool is_sampled = false;  // It is a gradient that was looked at for underflow.
  // If over half of it is 0: the elements that are not 0 in float64, those of them that are lost, and the
  // sums of their sizes.
  int64_t nonzero = 0;
  int64_t lost = 0;
  double size = 0;
  double lost_size = 0;
};

// An op ran. One that only makes a view is no event.
struct Op {
  // Its result on RunSettings::other_side. A compiled scope differs if it alone makes a NaN or Inf, and not
  // its ops one by one. It is untried if it cannot run there.
  enum class OtherSide : uint8_t { Same, Differs, DiffersOnReferenceKernels, Untried };

  const Site* site = nullptr;
  std::vector<TensorUse> reads;  // Only those whose values matter: not the target of a plain overwrite.
  std::vector<TensorUse> writes;
  uint64_t arguments = 0;              // A hash of all that it was given besides `reads`.
  uint64_t generator = 0;              // A hash of the state of the generator that it drew from.
  bool has_infinite_argument = false;  // As a plain number, such as a mask's fill.
  bool assigns = false;                // It is the user's own write to a variable, and not an optimizer's.
  int replays = 0;
  bool varies_elsewhere = false;  // Its order is free on another device, and this data makes order matter.
  OtherSide other_side = OtherSide::Same;
  std::optional<Variation> variation;
  bool has_nan_argument = false;
  bool recomputes = false;     // Activation checkpointing runs it again during backward.
  std::optional<Range> range;  // Of its first write, from a run that cannot show the values.

  bool differs_on_other_side() const {
    return other_side != OtherSide::Same && other_side != OtherSide::Untried;
  }
};

// A scope holds the events of its thread up to its end, and scopes nest. A compiled region is one.
struct ScopeBegin {
  const Site* site = nullptr;
};

// The scope as one call, which an Inspector can show and replay as it does an op.
struct ScopeEnd {
  Op call;
  bool is_opaque = false;  // No op was seen inside, so the call stands for them all.
};

// What a probed tensor is to training.
enum class Part : uint8_t { Loss, Result, Gradient, Parameter, State };

constexpr std::string_view kLossScaleName = "optimizer.loss_scale";

// How a probed tensor came to be known.
enum class Found : uint8_t {
  AtBoundary,
  ByVariable,  // State that only the program's own variables hold.
  Saved,       // A result, named by its key.
  Logged,      // A result with a NaN or Inf that was only printed or turned into numbers, named by its line.
};

// What would show that ranks are meant to hold a tensor alike, where that is not known.
enum class Sharing : uint8_t {
  Own,             // Nothing: it is a shard, or there is one rank.
  IfUpdatedAlike,  // The model is split among the ranks, and shards may begin alike.
  IfBegunAlike,
  ByRankOnPurpose,  // Batch statistics, and buffers that are broadcast before each use.
};

// A named tensor at the gradient boundary.
struct Probe {
  std::string name;
  TensorUse tensor;
  Part part = Part::Parameter;
  Phase phase = Phase::Update;  // Init for a value from before the first update.
  double value = 0;  // Of a loss or the loss scale; of an inspected program's parameter, the largest size.
  std::optional<int> replica;    // If all copies are meant to be alike, this one's number within its stream.
  bool is_averaged = false;      // A loss whose mean over the streams is the step's loss.
  bool has_stable_name = false;  // The name is the same in every run, so it is compared too.
  Found found = Found::AtBoundary;
  bool is_compared = true;  // Otherwise healthy runs may differ in it, and it is only watched.
  bool is_frozen = false;   // A gradient whose learning rate is 0.
  Sharing sharing = Sharing::Own;
  uint64_t made_as = 0;  // If not 0, a hash of a buffer's value before any forward pass.

  bool lasts() const { return part == Part::Parameter || part == Part::State; }
};

// A NaN or Inf loss that a program gave up on, so that no update used it.
struct AbandonedLoss {
  TensorUse tensor;
};

struct Snapshot;

// Follows all of its step's probes.
struct StepEnd {
  enum class Update : uint8_t {
    Made,
    Skipped,  // A gate or a loss scaler left the parameters as they were.
    NotDue,   // The step only accumulated gradients.
  };

  Update update = Update::Made;
  uint64_t generator = 0;  // A hash of the default generator's state.
  double seconds = 0;
  std::shared_ptr<const Snapshot> began_with;  // See RunSettings::snapshots.
};

// A storage is gone.
struct Release {
  uint64_t storage = 0;
};

// Names a storage that a program's threads may share, before any op that could race for it.
struct SharedVariable {
  uint64_t storage = 0;
  std::string name;
};

// The thread has passed work to another, or taken some, and so expects others to have changed what it wrote.
struct Handover {};

// An op met an impossible index or size. The run ends here.
struct Invalid {
  const Site* site = nullptr;
  std::string cause;
  std::shared_ptr<const Snapshot> began_with;
};

// Work went on that no probe could see.
struct Unseen {
  std::string what;
};

// Who did something. Each stream's events are in order.
struct Stream {
  int rank = 0;    // Of a program's process. A thread that counts steps of its own gets a rank too.
  int thread = 0;  // Within the process.
  int worker = 0;  // Of a model file.

  // Streams with one number share their steps. Reports and traces give only this.
  int number() const { return rank + worker; }
};

// One thing that happened in a run.
struct Event {
  using What = std::variant<Op, ScopeBegin, ScopeEnd, Probe, AbandonedLoss, StepEnd, Release, SharedVariable,
                            Handover, Invalid, Unseen>;

  Stream stream;
  int64_t step = 0;
  What what;

  // Null if it is of another kind.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&what);
  }
  std::shared_ptr<const Snapshot> began_with() const {
    return as<StepEnd>() ? as<StepEnd>()->began_with : as<Invalid>() ? as<Invalid>()->began_with : nullptr;
  }
  // An op, or a scope that counts as one. Following these follows every value once.
  const Op* op() const {
    const auto* scope = as<ScopeEnd>();
    return scope != nullptr && scope->is_opaque ? &scope->call : as<Op>();
  }
};

// Lets `change` renumber each storage that an event names.
template <class Change>
void change_storages(Event::What& what, const Change& change) {
  std::visit(
      [&](auto& own) {
        if constexpr (requires { own.storage; }) change(own.storage);
        if constexpr (requires { own.tensor; }) change(own.tensor.storage);
      },
      what);
  auto* scope = std::get_if<ScopeEnd>(&what);
  if (Op* op = scope != nullptr ? &scope->call : std::get_if<Op>(&what)) {
    for (TensorUse& use : op->reads) change(use.storage);
    for (TensorUse& use : op->writes) change(use.storage);
  }
}

}  // namespace detcheck
