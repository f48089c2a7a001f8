#include "probes/checks/reading/taint.h"

#include <algorithm>

namespace detcheck {

Taint::Causes Taint::joined(const Causes& a, const Causes& b) {
  if (!a || a == b) return b;
  if (!b) return a;
  const bool a_is_weak = a->front() < 0;
  if (a_is_weak != (b->front() < 0)) return a_is_weak ? b : a;
  if (std::ranges::includes(*a, *b)) return a;
  if (std::ranges::includes(*b, *a)) return b;
  std::vector<int> both;
  std::ranges::set_union(*a, *b, std::back_inserter(both));
  return std::make_shared<const std::vector<int>>(std::move(both));
}

Taint::Causes Taint::of(uint64_t storage) const {
  const auto found = causes_.find(storage);
  return found != causes_.end() ? found->second : nullptr;
}

void Taint::write(uint64_t storage, bool whole, const Causes& causes) {
  if (causes) {
    Causes& held = causes_[storage];
    held = whole ? causes : joined(held, causes);
  } else if (whole) {
    causes_.erase(storage);
  }
}

}  // namespace detcheck
