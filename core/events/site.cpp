#include "core/events/site.h"

#include <algorithm>

#include "core/base/text.h"

namespace detcheck {

bool has_pin(const Pins& pins, const Pin& pin) { return std::ranges::count(pins, pin.id(), &Pin::id) > 0; }

const Site* intern(Site site) {
  static std::set<Site> sites;
  for (auto [common, own] : {std::pair{&site.common_op, &site.op}, {&site.common_kernel, &site.kernel}}) {
    *common = lower_case(common->empty() ? *own : *common);
    std::erase(*common, '_');
  }
  return &*sites.insert(std::move(site)).first;
}

}  // namespace detcheck
