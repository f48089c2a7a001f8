#include "core/events/site.h"

#include <set>

namespace detcheck {

const Site* intern(Site site) {
  static std::set<Site> sites;
  return &*sites.insert(std::move(site)).first;
}

}  // namespace detcheck
