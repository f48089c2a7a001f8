#pragma once

#include "core/report/report.h"
#include "probes/checks/programs/causes.h"

namespace detcheck {

// The simple explanation that accounts for the whole deviation, or null.
const Fit* fitting_explanation(const Deviation& deviation, const Yardstick& yardstick);

// `is_precision` if rounding inside the stretch has been shown to explain it.
Finding finding_of(const Cause& cause, const Yardstick& yardstick, int ranks, bool is_precision);

// The figures behind a pass, and those for the plot.
Agreement agreement_of(const Forced& forced, const Diagnosis& diagnosis, const Yardstick& yardstick);

}  // namespace detcheck
