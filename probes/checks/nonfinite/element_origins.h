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

// What has been done with a -Inf that may be a mask. It is filled in as the run goes.
struct InfUse {
  bool is_computed_with = false;  // Beyond being moved, selected and added to.
  bool masks = false;             // Before that, it has reached a softmax or the like.
  // It came in with one other value beside it, so it counts as a mask unless it is summed as it came.
  bool is_presumed = false;
  bool is_applied = false;  // It has been added to, or chosen among, other values.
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
    Unknown,   // It was there before any probe saw it made.
    Born,      // An op made it from finite values.
    Argument,  // An op was given it as a plain number.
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

  std::optional<double> operand;  // The first, at that element.
  bool reduces_nothing = false;   // An operand has no elements.
  bool overflows_float8 = false;
  std::shared_ptr<InfUse> use;

  bool is_mask() const {
    return !nan && (kind == Kind::Constant || (use && (use->masks || use->is_presumed)));
  }
};

// Oldest first.
std::vector<const Link*> chain_of(const Link& last);

// Whether the value is a mask's Inf that has only been moved about.
bool is_only_mask(const Link& last);

// Which chains lie behind each NaN and Inf of one tensor or storage. What it says of a finite element
// means nothing.
class ElementOrigins {
 public:
  using Set = uint64_t;  // Of positions in links().

  const std::vector<LinkPtr>& links() const { return links_; }
  // The set of this link alone. Links with one route are one, and once the list is full a fault displaces
  // a mask, and a NaN an Inf.
  Set add(const LinkPtr& link);
  void replace(size_t position, LinkPtr link) { links_[position] = std::move(link); }

  Set at(int64_t element) const {
    const Set own = element < std::ssize(elements_) ? sets_[elements_[element]] : rest_;
    return own != 0 ? own : all();
  }
  void set(int64_t element, Set links);
  void add_everywhere(const LinkPtr& link);

  // The origins of a view of this storage, by the view's row-major positions.
  ElementOrigins of_view(const TensorUse& view) const;
  // Takes on the origins of what was written through a view.
  void write_view(const TensorUse& view, const ElementOrigins& written);

 private:
  Set all() const { return links_.empty() ? 0 : ~Set{0} >> (64 - links_.size()); }

  uint16_t position_of(Set links);

  std::vector<LinkPtr> links_;
  std::vector<Set> sets_;           // The few that elements have.
  std::vector<uint16_t> elements_;  // Positions among those.
  Set rest_ = 0;                    // Of the elements beyond those.
};

}  // namespace detcheck
