#include "probes/checks/compare/eager_form.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

namespace detcheck {
namespace {

// A compiler may add in another order, and so have several times the eager form's error.
constexpr double kMostExplained = 8;
// Each takes a search, which compiles about twice the logarithm of the region's length of excerpts.
constexpr int kMostFaultsOfRegion = 3;

double excess_of(const Gap& gap) {
  return gap.error == 0 ? 0 : gap.error / std::max(gap.eager_error, gap.noise);
}

class RegionWatcher : public Watcher {
 public:
  explicit RegionWatcher(bool bitwise) : bitwise_(bitwise) {}

  void on(const Event& event, Inspector* inspector) override {
    const Op* op = event.op();
    if (op == nullptr || inspector == nullptr || !op->differs_on_other_side()) return;
    const std::vector<Site> parts = inspector->parts();
    if (parts.empty() || narrowed_.contains(parts)) return;
    const int count = static_cast<int>(parts.size());
    const std::optional<std::vector<Gap>> gaps = inspector->compare_parts(0, count);
    (gaps ? compared_ : uncompared_).insert(op->site->source);
    std::optional<Gap> fault = fault_among(gaps);
    if (fault) narrowed_.insert(parts);
    for (int begin = 0, found = 0; fault && found < kMostFaultsOfRegion; ++found) {
      int end = count;
      narrow(*inspector, begin, end, *fault);
      add(event, std::span(parts).subspan(begin, end - begin), *fault);
      begin = end;
      fault = begin < count ? fault_among(inspector->compare_parts(begin, count)) : std::nullopt;
    }
  }

  void add_to(Report& report) const {
    report.findings.insert(report.findings.end(), findings_.begin(), findings_.end());
    for (const std::string& source : uncompared_) {
      report.coverage.not_seen.insert(fmt::format(
          "the eager form of the compiled region at {}, which draws other numbers or cannot be run on copies",
          source));
    }
    if (compared_.empty() && report.inconclusive.empty())
      report.inconclusive = "no compiled region was compared with its eager form";
  }

 private:
  // The results come before the gradients, which a wrong result spoils too.
  std::optional<Gap> fault_among(const std::optional<std::vector<Gap>>& gaps) const {
    if (!gaps) return std::nullopt;
    const auto fault = std::ranges::find_if(
        *gaps, [&](const Gap& gap) { return bitwise_ || excess_of(gap) > kMostExplained; });
    return fault != gaps->end() ? std::optional(*fault) : std::nullopt;
  }

  // First the earliest end, and then the latest beginning.
  void narrow(Inspector& inspector, int& begin, int& end, Gap& fault) const {
    const auto shows = [&](int from, int to) {
      const std::optional<Gap> gap = fault_among(inspector.compare_parts(from, to));
      fault = gap.value_or(fault);
      return gap.has_value();
    };
    for (int clean = begin; end - clean > 1;) {
      const int middle = std::midpoint(clean, end);
      (shows(begin, middle) ? end : clean) = middle;
    }
    // Most faults lie in one op.
    for (int clean = end, middle = end - 1; clean - begin > 1; middle = std::midpoint(begin, clean))
      (shows(middle, end) ? begin : clean) = middle;
  }

  void add(const Event& event, std::span<const Site> ops, const Gap& gap) {
    constexpr size_t kMostLinks = 32;
    Finding finding = finding_at(FindingKind::Mismatch, ops.back(), event);
    finding.site.phase = gap.is_gradient ? Phase::Backward : Phase::Forward;
    const auto is_same = [&](const Finding& known) { return known.site.unit == finding.site.unit; };
    if (std::ranges::any_of(findings_, is_same)) return;
    finding.seen = fmt::format("other {} when compiled than op by op, from identical inputs",
                               gap.is_gradient ? "gradients" : "results");
    if (gap.size > 0) finding.errors = {gap.error / gap.size, gap.eager_error / gap.size};
    const bool is_rounding = excess_of(gap) <= kMostExplained;
    finding.cause = is_rounding ? "the two forms round in different orders"
                                : "the compiled form is further from float64 than rounding explains";
    finding.fix.advice = is_rounding ? "leave it uncompiled where the bits must match"
                                     : "look at the compiler's passes, decompositions and lowerings of these "
                                       "ops, your own first; or leave them uncompiled";
    for (const Site& op : ops.last(std::min(ops.size(), kMostLinks)))
      finding.chain.push_back({op, event.step, "is needed to show it"});
    findings_.push_back(std::move(finding));
  }

  bool bitwise_;
  std::set<std::vector<Site>> narrowed_;
  std::set<std::string> compared_;  // The regions' lines.
  std::set<std::string> uncompared_;
  std::vector<Finding> findings_;
};

}  // namespace

void compare_with_eager_forms(RunLauncher& launcher, Report& report) {
  RunSettings settings = launcher.settings(ProbeLevel::Gradients);
  settings.inspect = settings.offers_eager_forms = true;
  RegionWatcher watcher(launcher.options().bitwise);
  WatchedRun run = launcher.start(settings, "comparing compiled regions with their eager forms");
  run.add(watcher);
  run.read_all();
  launcher.count(run);
  if (const std::string flaw = flaw_of(run, settings); !flaw.empty() && report.inconclusive.empty()) {
    report.inconclusive = "while its regions were compared, " + flaw;
    report.last_output = run.outcome().last_output;
  }
  watcher.add_to(report);
}

}  // namespace detcheck
