#pragma once

#include <cmath>

#include "core/report/report.h"
#include "probes/checks/nonfinite/watcher.h"
#include "probes/checks/watch/recent_range.h"

// Explains a step at which some ranks are paused, by having them do it again.
namespace detcheck {

// One rank's part in it.
struct BadStep {
  Trainer* trainer = nullptr;
  Vitals vitals;
  std::vector<std::string> names;  // Of the parameters behind its norms.
  const RecentRange* range = nullptr;
  const NonfiniteWatcher* earlier = nullptr;  // It has been shown the earlier losses.
  int skipped_in_a_row = 0;
  Redone redone;

  int rank() const { return *trainer->ranks().seen.begin(); }
  bool has_bad_loss() const { return !std::isfinite(vitals.loss.value_or(0)); }
  bool is_finite() const { return !has_bad_loss() && std::isfinite(total_norm(vitals)); }
};

struct StepDiagnosis {
  std::vector<Finding> findings;
  Trainer* shows_it = nullptr;  // The rank whose step is worth a capsule.
};

// Each of these counts the ops and replays in `coverage`. A NaN or Inf always gets a finding.
StepDiagnosis explain_nonfinite(std::vector<BadStep>& ranks, Coverage& coverage);
StepDiagnosis explain_spike(std::vector<BadStep>& ranks, Coverage& coverage);
// Of a parameter or state that went bad outside the step's passes.
Finding explain_spoiled(const BadStep& step, const Spoiled& spoiled, Coverage& coverage);
// Of a NaN that was printed, or is left in a buffer. It may prove harmless.
StepDiagnosis explain_aside(const BadStep& step, Coverage& coverage);

// All that is known of a NaN or Inf, or of a spike, without doing the step again.
Finding first_bad_tensor(const BadStep& step, const std::string& why);
Finding unexplained_spike(const BadStep& step, const std::string& why);

// Whether a finding says only that another rank has sent the NaN.
bool is_from_another_rank(const Finding& finding);

// For the files of this folder.
std::vector<Finding> trace_nonfinite(const BadStep& step, Redo how, Coverage& coverage,
                                     std::string& obstacle);
InputRow row_of(const BadStep& step, const Activation& activation);

}  // namespace detcheck
