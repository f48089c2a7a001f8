#include "probes/checks/nonfinite/element_origins.h"

#include <algorithm>
#include <limits>

namespace detcheck {
namespace {

// Whether the two chains pass the same sites in the same way, in whatever steps.
bool same_route(const Link& a, const Link& b) {
  if (&a == &b) return true;
  if (a.site != b.site || a.kind != b.kind || a.nan != b.nan || a.stream != b.stream) return false;
  return a.previous && b.previous ? same_route(*a.previous, *b.previous) : a.previous == b.previous;
}

// Calls visit(position in the view, position in the storage).
template <class Visit>
void for_each_element(const TensorUse& view, Visit visit) {
  const Shape strides = view.strides.empty() ? strides_of(view.shape) : view.strides;
  Shape coordinates(view.shape.size());
  int64_t place = view.offset;
  for (int64_t position = 0, size = element_count(view.shape); position < size; ++position) {
    visit(position, place);
    for (size_t axis = coordinates.size(); axis-- > 0;) {
      place += strides[axis];
      if (++coordinates[axis] < view.shape[axis]) break;
      place -= strides[axis] * view.shape[axis];
      coordinates[axis] = 0;
    }
  }
}

}  // namespace

std::vector<const Link*> chain_of(const Link& last) {
  std::vector<const Link*> chain;
  for (const Link* link = &last; link != nullptr; link = link->previous.get()) chain.push_back(link);
  std::ranges::reverse(chain);
  return chain;
}

bool is_only_mask(const Link& last) {
  return last.kind == Link::Kind::Carry ? is_only_mask(*last.previous) : last.is_mask();
}

ElementOrigins::Set ElementOrigins::add(const LinkPtr& link) {
  auto place = std::ranges::find_if(links_, [&](const LinkPtr& held) { return same_route(*held, *link); });
  if (place == links_.end() && links_.size() < std::numeric_limits<Set>::digits) {
    place = links_.insert(place, link);
  } else if (place == links_.end()) {
    const auto gravity = [](const LinkPtr& held) { return is_only_mask(*held) ? 0 : (held->nan ? 2 : 1); };
    place = std::ranges::min_element(links_, {}, gravity);
    // Two chains now share one place, so what it says of either is a guess.
    Link kept = gravity(link) > gravity(*place) ? *link : **place;
    kept.tested = kept.tested && is_only_mask(**place);
    *place = std::make_shared<const Link>(std::move(kept));
  }
  return Set{1} << (place - links_.begin());
}

void ElementOrigins::set(int64_t element, Set links) {
  if (element >= std::ssize(elements_)) elements_.resize(element + 1, position_of(rest_));
  elements_[element] = position_of(links);
}

// Once there are too many, the last stands for all its links together.
uint16_t ElementOrigins::position_of(Set links) {
  constexpr size_t kMostSets = 1 << 10;
  const auto position = std::ranges::find(sets_, links) - sets_.begin();
  if (position == kMostSets) {
    sets_.back() = sets_.back() != 0 && links != 0 ? sets_.back() | links : 0;
    return kMostSets - 1;
  }
  if (position == std::ssize(sets_)) sets_.push_back(links);
  return position;
}

void ElementOrigins::add_everywhere(const LinkPtr& link) {
  const Set added = add(link);
  rest_ |= added;
  for (Set& links : sets_) links |= added;
}

ElementOrigins ElementOrigins::of_view(const TensorUse& view) const {
  ElementOrigins seen;
  if (links_.size() < 2 || elements_.empty()) {
    seen.links_ = links_;
    seen.rest_ = rest_;
    return seen;
  }
  // The rest of the storage may be another rank's part of a buffer, and still uninitialised.
  Set used = 0;
  for_each_element(view, [&](int64_t /*position*/, int64_t place) { used |= at(place); });
  std::vector<size_t> kept;
  for (size_t i = 0; i < links_.size(); ++i) {
    if ((used >> i & 1U) == 0) continue;
    kept.push_back(i);
    seen.links_.push_back(links_[i]);
  }
  for_each_element(view, [&](int64_t position, int64_t place) {
    Set links = 0;
    for (size_t i = 0; i < kept.size(); ++i) links |= (at(place) >> kept[i] & 1U) << i;
    seen.set(position, links);
  });
  return seen;
}

void ElementOrigins::write_view(const TensorUse& view, const ElementOrigins& written) {
  if (view.whole) *this = {};
  if (links_.empty() && (written.elements_.empty() || written.links_.size() == 1)) {
    for (const LinkPtr& link : written.links_) add_everywhere(link);
    return;
  }
  if (rest_ == 0) rest_ = all();
  std::vector<Set> renamed;
  renamed.reserve(written.links_.size());
  for (const LinkPtr& link : written.links_) renamed.push_back(add(link));
  if (links_.size() == 1) return;
  for_each_element(view, [&](int64_t position, int64_t place) {
    Set links = 0;
    for (size_t i = 0; i < renamed.size(); ++i)
      links |= (written.at(position) >> i & 1U) != 0 ? renamed[i] : 0;
    set(place, links);
  });
}

}  // namespace detcheck
