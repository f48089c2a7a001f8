#pragma once

#include <vector>

#include "probes/checks/nonfinite/link.h"

namespace detcheck {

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
    const Set own = element < std::ssize(elements_) ? elements_[element] : rest_;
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

  std::vector<LinkPtr> links_;
  std::vector<Set> elements_;
  Set rest_ = 0;  // Of the elements beyond those.
};

}  // namespace detcheck
