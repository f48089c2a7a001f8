#pragma once

#include "core/base/bytes.h"
#include "core/events/target.h"

// What detcheck and a probed process say to each other. The other half is detcheck/_wire.py; both ship
// together, so there is no version. A message is a 64-bit size, then a tag and its fields.
namespace detcheck {

enum class Message : uint8_t {
  Site,
  Event,
  PausedEvent,  // The process then answers requests until it is resumed.
  Variation,    // Of the next event: evidence, distinct results, and two results that differ.
  Identity,     // Its rank, the number of ranks, and a name that is the same in each run.
  Outcome,      // What it knows so far.
  Stepless,     // It took no step, so the probes that follow make one long one.
  Stopped,      // It has taken RunSettings::steps, and waits to be told to exit.
  Finished,
  Reply,
};

enum class Request : uint8_t { Resume, Operand, Result, Replay, Reproduce, Exit };

// The content of the file `settings`, which each process reads as it starts.
void put_settings(ByteWriter& out, const RunSettings& settings, uint64_t entropy);

void put_tensor(ByteWriter& out, const Tensor& tensor);
Tensor take_tensor(ByteReader& in);

}  // namespace detcheck
