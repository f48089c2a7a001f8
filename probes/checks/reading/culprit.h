#pragma once

#include <string>
#include <vector>

#include "core/report/report.h"

namespace detcheck {

// An op at which a difference enters.
struct Culprit {
  enum class Kind : uint8_t {
    Result,       // The same inputs gave different bits.
    Draw,         // Its generator was in another state.
    Data,         // A value from outside any op differed.
    Allocation,   // Uninitialised memory differed.
    Received,     // Another process sent something else.
    Arguments,    // It was given another number.
    Operands,     // It was given other tensors, though both runs had them all.
    ControlFlow,  // The other run has no such op.
    Elsewhere,    // It did not vary, but its order is free on another device.
  };

  Kind kind = Kind::Result;
  const Site* site = nullptr;
  int64_t step = 0;
  int stream = 0;
  std::optional<Variation> variation;  // If a replay showed it.
  int replays = 0;
  std::vector<std::string> reached;  // Probed tensors; the first few.
  bool is_absorbed = false;  // Other orders changed no probed tensor, though a larger difference would.

  void reach(const std::string& tensor) { add_tensor_name(reached, tensor); }
  // Sites that one change mends are one culprit.
  std::string key() const;
};

// Whether this culprit, left alone, makes the check fail.
inline bool is_fault(const Culprit& culprit) {
  return culprit.kind != Culprit::Kind::Elsewhere && !culprit.reached.empty();
}

// The finding of a run that does not repeat, without its fix.
Finding finding_of(const Culprit& culprit);
// With the advice of its own pin, which has not been tried.
Finding advised_finding_of(const Culprit& culprit);

}  // namespace detcheck
