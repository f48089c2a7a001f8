#pragma once

#include <algorithm>

#include "probes/checks/warnings/learning.h"
#include "probes/checks/warnings/ranges.h"

namespace detcheck {

// All the warnings that come before a NaN.
class EarlyWarnings {
 public:
  void watch(WatchedRun& run) {
    run.add(range_);
    run.add(learning_);
  }

  // Values that have gone on to overflow need no warning.
  void add_to(std::vector<Finding>& findings) const {
    const bool has_overflowed = std::ranges::any_of(findings, [](const Finding& finding) {
      return finding.kind == FindingKind::Nonfinite && finding.severity == Severity::Error;
    });
    for (const Finding& finding : range_.findings()) {
      if (!has_overflowed || finding.kind != FindingKind::NearOverflow) findings.push_back(finding);
    }
    if (const std::optional<Finding> finding = learning_.finding()) findings.push_back(*finding);
  }

 private:
  RangeWatcher range_;
  LearningWatcher learning_;
};

}  // namespace detcheck
