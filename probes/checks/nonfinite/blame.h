#pragma once

#include <string>
#include <vector>

#include "core/report.h"
#include "probes/checks/nonfinite/link.h"

namespace detcheck {

// A NaN or an Inf in a probed tensor.
struct Arrival {
  LinkPtr link;  // The last of its chain; its site is null if no op was seen.
  Link writer;   // The op that wrote the tensor, to blame if every link is excused.
  Part part = Part::Parameter;
  std::string tensor;
  int64_t step = 0;
  Severity severity = Severity::Error;
};

// The first link that nothing excuses, or the next best.
const Link& blamed_link(const Arrival& arrival);

// Whether the user has said that this may happen.
bool is_allowed(const Arrival& arrival);

Finding finding_of(const Arrival& arrival);

}  // namespace detcheck
