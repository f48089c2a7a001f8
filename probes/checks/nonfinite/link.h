#pragma once

#include <memory>
#include <vector>

#include "core/events/event.h"
#include "probes/checks/reading/taint.h"

namespace detcheck {

// How a step ended. It is filled in then.
struct StepFate {
  bool is_skipped = false;
  bool only_accumulates = false;  // No gate has judged its gradients yet.
};

struct Link;
using LinkPtr = std::shared_ptr<const Link>;

// One event in the history of a NaN or an Inf. A chain lives only while some tensor holds its value.
struct Link {
  enum class Kind : uint8_t {
    Constant,
    Data,
    Allocation,
    Received,
    Unknown,  // It was there before any probe saw it made.
    Born,     // An op made it from finite values.
    InfToNan,
    NanToInteger,
    Carry,  // A write that a later step read.
  };

  Kind kind = Kind::Born;
  bool nan = false;  // Else Inf.
  const Site* site = nullptr;
  int64_t step = 0;
  int stream = 0;
  int64_t order = 0;   // Of its event in the run.
  int64_t count = 0;   // The elements that it made.
  bool tested = true;  // By experiment, where counts alone leave doubt.
  std::shared_ptr<const StepFate> step_fate;
  Taint::Causes upstream;  // The units whose NaN or Inf had touched its operands.
  LinkPtr previous;
  std::optional<Shape> element;     // The first that it made, if its op was inspected.
  std::string values;               // What the op computed there.
  std::optional<DType> overflowed;  // The type that a finite result did not fit.
  // Whether smaller operands would have kept its result finite, where that is known.
  std::optional<bool> is_overflow;

  bool is_mask() const { return kind == Kind::Constant && !nan; }
};

// Oldest first.
std::vector<const Link*> chain_of(const Link& last);

// Whether the two chains pass the same sites in the same way, in whatever steps.
bool same_route(const Link& a, const Link& b);

// Whether the value is a mask's Inf that has only been moved about.
bool is_only_mask(const Link& last);

}  // namespace detcheck
