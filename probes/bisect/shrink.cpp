#include <algorithm>

#include "probes/bisect/bisect.h"
#include "probes/bisect/reproducer.h"
#include "probes/bisect/schedules.h"

namespace detcheck {

Report shrink_model(const ModelDocument& document, const OpenModel& open, const CheckOptions& options) {
  Report report = check_fully(*open(document), options);
  Reproducer reproducer(document, open, options, std::nullopt);
  Bisection bisection{.mode = Bisection::Mode::Shrink};
  for (Finding& finding : report.findings) try {
      std::optional<Excerpt> excerpt =
          is_error(finding) ? reproducer.fewest_steps(finding, report) : std::nullopt;
      if (!excerpt) continue;
      finding.row = reproducer.row_behind(*excerpt, finding);
      // Cutting nodes off frees the rows that they tied together.
      excerpt = reproducer.fewest_rows(reproducer.fewest_nodes(*excerpt, finding), finding);
      finding.reproducer = reproducer.save(*excerpt, finding).string();

      const Model model = ModelDocument::read(finding.reproducer).to_model();
      for (const Node* node : nodes_of(model)) {
        if (std::ranges::count(report.minimal, node->name) == 0) report.minimal.push_back(node->name);
      }
      const auto groups = excerpt->row_groups();
      finding.shrunk = {excerpt->steps, std::ssize(nodes_of(model)),
                        groups.empty() ? 1 : groups.rbegin()->first};
    } catch (const NoMoreRuns&) {
      break;
    }
  bisection.trials = 1 + reproducer.trials();
  report.bisection = bisection;
  return report;
}

}  // namespace detcheck
