#include "core/events/site.h"
#include "core/base/text.h"

namespace detcheck {

const Site* intern(Site site) {
  static std::set<Site> sites;
  for (auto [common, own] : {std::pair{&site.common_op, &site.op}, {&site.common_kernel, &site.kernel}}) {
    *common = lower_case(common->empty() ? *own : *common);
    std::erase(*common, '_');
  }
  return &*sites.insert(std::move(site)).first;
}

}  // namespace detcheck
