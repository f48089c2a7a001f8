#pragma once

#include "core/base/folders.h"
#include "core/engine/executor.h"
#include "probes/bisect/excerpt.h"
#include "probes/bisect/trial.h"
#include "probes/checks/checks.h"

namespace detcheck {

// Cuts a failing model down to excerpts that show one finding each. Every excerpt that it returns has been
// saved, read back and seen to fail.
class Reproducer {
 public:
  // `other_side` is that of --against, for mismatches.
  Reproducer(ModelDocument document, OpenModel open, const CheckOptions& options,
             std::optional<Side> other_side);

  // Nothing if no window of steps shows it again. The report's other sources of nondeterminism are pinned.
  std::optional<Excerpt> fewest_steps(const Finding& finding, const Report& report);
  Excerpt fewest_rows(Excerpt excerpt, const Finding& finding);
  Excerpt fewest_nodes(const Excerpt& excerpt, const Finding& finding);
  // The row of the inputs that brought a NaN or a bad index in, or that gives it alone while others do not.
  std::optional<InputRow> row_behind(const Excerpt& excerpt, const Finding& finding);

  // In a folder of --out that is named for the finding.
  std::filesystem::path save(const Excerpt& excerpt, const Finding& finding) const;
  int trials() const { return trials_; }

 private:
  struct Recording {
    std::shared_ptr<const Snapshot> start;
    Excerpt::ByStep values;
  };

  Recording record(const ModelDocument& document, RunSettings settings, int64_t first_step,
                   bool results) const;
  std::optional<Excerpt> cut(const Finding& finding, const Report& report, int64_t first_step, int64_t steps);
  TrialResult attempt(const std::function<Excerpt()>& make, const Finding& finding);
  bool fails(const Excerpt& excerpt, const Finding& finding);

  ModelDocument document_;
  Model model_;
  OpenModel open_;
  CheckOptions options_;
  std::optional<Side> other_side_;
  ScratchFolder scratch_;
  std::shared_ptr<const Snapshot> latest_;  // Saves running from the start again.
  int trials_ = 0;
};

// Gives each error a reproducer of the fewest steps, and the row behind it where that can be told.
void add_reproducers(Reproducer& reproducer, Report& report);

}  // namespace detcheck
