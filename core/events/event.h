#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/events/site.h"
#include "core/tensor/difference.h"
#include "core/tensor/digest.h"

namespace detcheck {

// A tensor as one op read it or left it.
struct TensorUse {
  uint64_t storage = 0;        // Unique among the run's live storages, in all of its processes.
  std::optional<DType> dtype;  // Nothing for a type that detcheck only fingerprints.
  Shape shape;
  // The view's place in the storage, in elements. No strides means row-major.
  int64_t offset = 0;
  Shape strides;
  bool whole = true;              // The view covers its storage.
  bool literal = false;           // Written out among the op's inputs.
  Digest digest;                  // Of the view's elements, in row-major order.
  bool is_other_integer = false;  // It has no dtype, and holds whole numbers.

  bool holds_integers() const { return is_other_integer || dtype == DType::Int32 || dtype == DType::Int64; }
};

enum class Evidence : uint8_t { Observed, Provoked };

// An op gave different bits from identical inputs. Once a site has varied it need not be replayed again.
struct Variation {
  Evidence evidence = Evidence::Observed;
  int distinct = 0;  // Different results, with the op's own.
  Difference difference;
  bool redrawn = false;  // It is a draw without a seed, and was drawn again.
};

// What a probed tensor is to training.
enum class Part : uint8_t { Loss, Result, Gradient, Parameter, State };

// A probe of this name carries the scale as its value.
constexpr std::string_view kLossScaleName = "optimizer.loss_scale";

struct Snapshot;

// One thing that happened in a run. Each stream's events are in order.
struct Event {
  enum class Kind : uint8_t {
    Op,       // An op ran. One that only makes a view is no event.
    Probe,    // reads[0] is the tensor `text`. Its phase is Init for a value from before step 0.
    StepEnd,  // Follows all of its step's probes.
    Release,  // The storage of reads[0] is gone.
    Invalid,  // The op at `site` met an impossible index or size, `text`. The run ends here.
    Unseen,   // Work went on that no probe could see; `text` says what.
  };

  Kind kind = Kind::Op;
  int stream = 0;  // The process, by its rank where it has one; or a model's worker.
  int thread = 0;
  int64_t step = 0;
  Phase phase = Phase::Forward;
  std::vector<TensorUse> reads;  // Only those whose values matter: not the target of a plain overwrite.
  std::string text;

  // Op
  const Site* site = nullptr;
  std::vector<TensorUse> writes;
  uint64_t arguments = 0;           // A hash of all that it was given besides `reads`.
  uint64_t generator = 0;           // A hash of its generator's state; for a StepEnd, of the default one's.
  bool nonfinite_argument = false;  // It was handed an Inf as a plain number, as a mask's fill is.
  int replays = 0;
  std::optional<Variation> variation;
  bool varies_elsewhere = false;    // Its order is free on another device, and this data makes order matter.
  bool other_side_differs = false;  // See RunSettings::other_side.
  bool same_bits_promised = false;  // Both sides ran a reference kernel.

  // Probe. Where names are the same in every run, as a model file's are, `arguments` is a hash of its own.
  Part part = Part::Parameter;
  bool replicated = false;  // Every stream is meant to hold this value; of a loss, to take their mean.
  double value = 0;         // Of a loss or a loss scale.

  // StepEnd; and the Probe of a loss that a program gave up on at its end, which only per-op probes can see.
  bool skipped = false;      // A gate or a loss scaler left the parameters as they were.
  bool accumulates = false;  // It is skipped because no update was due.
  double seconds = 0;
  // If RunSettings::snapshots asks, and the target can. Invalid has it too.
  std::shared_ptr<const Snapshot> began_with;

  bool is_abandoned_loss() const { return kind == Kind::Probe && skipped; }
};

}  // namespace detcheck
