#include "probes/checks/reading/kernel_launch_log.h"

#include <doctest/doctest.h>

namespace detcheck {
namespace {

const Site* product() { return intern({.node = "layer", .kernel = "MatMul"}); }

Launches launching(const std::vector<KernelLaunch>& kernels) { return {{{product(), kernels}}}; }

Finding finding_after(const Launches& first, const Launches& second, int64_t steps) {
  KernelLaunchLog book;
  book.add(first);
  book.add(second);
  book.compare(first, second, steps);
  Report report{.findings = {{.site = *product()}}};
  book.annotate(report);
  return report.findings[0];
}

TEST_CASE("a finding notes other kernels in the second run, but not other times or a longer run") {
  const Launches tiled = launching({{.name = "tiled", .microseconds = 3}});
  const Finding changed = finding_after(tiled, launching({{.name = "split"}}), 5);
  CHECK(changed.launches.at(0).name == "tiled");
  CHECK(changed.other_launches.value().at(0).name == "split");

  const Launches longer = launching({{.name = "tiled", .microseconds = 9}, {.name = "split", .step = 5}});
  CHECK(finding_after(tiled, longer, 5).launches.size() == 1);
  CHECK_FALSE(finding_after(tiled, longer, 5).other_launches);
  CHECK(finding_after(tiled, longer, 6).other_launches);
  CHECK_FALSE(finding_after(tiled, {.gap = "records were dropped"}, 5).other_launches);
}

}  // namespace
}  // namespace detcheck
