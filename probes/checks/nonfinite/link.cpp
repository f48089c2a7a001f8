#include "probes/checks/nonfinite/link.h"

#include <algorithm>

namespace detcheck {

std::vector<const Link*> chain_of(const Link& last) {
  std::vector<const Link*> chain;
  for (const Link* link = &last; link != nullptr; link = link->previous.get()) chain.push_back(link);
  std::ranges::reverse(chain);
  return chain;
}

bool same_route(const Link& a, const Link& b) {
  if (&a == &b) return true;
  if (a.site != b.site || a.kind != b.kind || a.nan != b.nan || a.stream != b.stream) return false;
  return a.previous && b.previous ? same_route(*a.previous, *b.previous) : a.previous == b.previous;
}

bool is_only_mask(const Link& last) {
  return last.kind == Link::Kind::Carry ? is_only_mask(*last.previous) : last.is_mask();
}

}  // namespace detcheck
