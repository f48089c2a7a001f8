#pragma once

#include <string>

#include "core/report/report.h"
#include "probes/checks/nonfinite/element_origins.h"

namespace detcheck {

// A NaN or an Inf in a probed tensor.
struct Arrival {
  LinkPtr link;  // The last of its chain; its site is null if no op was seen.
  Link writer;   // The op that wrote the tensor, to blame if every link is excused.
  Part part = Part::Parameter;
  std::string tensor;
  int64_t step = 0;
  Severity severity = Severity::Error;
  bool is_beyond_scaler = false;  // A loss scaler skipped its step, and no smaller scale would cure it.
  Found found = Found::AtBoundary;
};

// The first link that nothing excuses, or the next best.
const Link& blamed_link(const Arrival& arrival);

// Nothing if only an experiment on the op that made it can tell.
std::optional<bool> is_cured_by_smaller_scale(const Link& last);

// Whether it is a mask, data as it came in, or an overflow that a gate has dealt with.
bool is_harmless_to_log(const Arrival& arrival);
// Whether the user has said that this may happen.
bool is_allowed(const Arrival& arrival);

Finding finding_of(const Arrival& arrival);
// Rewords a finding whose site is a generated kernel, and so only one of the ops that may be at fault.
void blame_kernel(Finding& finding, bool fails_only_compiled);

}  // namespace detcheck
