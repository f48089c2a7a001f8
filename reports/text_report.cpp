#include "reports/text_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "core/text.h"
#include "reports/phrases.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

constexpr std::array<std::string_view, 3> kSeverityColours = {"1;31", "1;33", "1;36"};
constexpr std::array<std::string_view, 3> kVerdictColours = {"1;32", "1;31", "1;33"};
constexpr std::string_view kBold = "1";
constexpr std::string_view kLabelColour = "34";

// Every piece of text passes through `painted`, which is what keeps users' text harmless.
class Page {
 public:
  explicit Page(bool colour) : colour_(colour) {}

  void heading(std::string_view colour, std::string_view label, std::string_view text) {
    if (!text_.empty()) text_ += '\n';
    text_ += fmt::format("{} {}\n", painted(colour, fmt::format("{}:", label)), painted(kBold, text));
  }
  void row(std::string_view label, std::string_view text, size_t width = 8) {
    if (text.empty()) return;
    text_ +=
        fmt::format("  {}{}\n", painted(kLabelColour, fmt::format("{:<{}}", label, width)), printable(text));
  }
  void rows(std::string_view label, const std::vector<std::string>& texts) {
    for (const std::string& text : texts) row(std::exchange(label, ""), text);
  }
  const std::string& text() const { return text_; }

 private:
  std::string painted(std::string_view colour, std::string_view text) const {
    return colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", colour, printable(text)) : printable(text);
  }

  bool colour_;
  std::string text_;
};

std::string fix_in_words(const Fix& fix) {
  if (!fix.verified) return fix.advice;
  const std::string cost = fix.time_ratio ? fmt::format("; {:.2f}x the time", *fix.time_ratio) : "";
  return fmt::format("{} (verified{})", fix.advice, cost);
}

void add_launches(Page& page, const Finding& finding) {
  std::vector<std::string> lines;
  for (const KernelLaunch& launch : finding.launches) lines.push_back(launch_in_words(launch));
  if (finding.other_launches) {
    lines.emplace_back(finding.other_launches->empty() ? "the second run launched none"
                                                       : "the second run launched other kernels:");
    for (const KernelLaunch& launch : *finding.other_launches) lines.push_back(launch_in_words(launch));
  }
  page.rows("kernels", lines);
}

void add_finding(Page& page, const Finding& finding, const Report& report) {
  const Site& site = finding.site;
  page.heading(kSeverityColours[static_cast<size_t>(finding.severity)], name_of(finding.severity),
               headline(finding));
  std::vector<std::string> where;
  if (!site.source.empty()) where.push_back(site.source);
  if (!site.module.empty()) where.push_back("in " + site.module);
  if (report.coverage.streams > 1) where.push_back(fmt::format("rank {}", finding.stream));
  if (finding.kind != FindingKind::IdleOp) where.push_back(fmt::format("first at step {}", finding.step));
  page.row("-->", fmt::format("{}", fmt::join(where, ", ")), 4);
  if (site.stack.size() > 1) page.rows("stack", site.stack);
  page.row("seen", finding.seen);
  if (finding.size) page.row("size", size_in_words(*finding.size));
  if (finding.errors) page.row("truth", errors_in_words(*finding.errors));
  page.row("cause", finding.cause);
  add_launches(page, finding);
  std::vector<std::string> chain;
  for (const ChainLink& link : finding.chain) {
    chain.push_back(fmt::format("step {}, {} ({}): {}", link.step, place_in_words(link.site),
                                link.site.source, link.what));
  }
  if (chain.size() < 2 && !finding.approximate) chain.clear();
  if (finding.approximate && !chain.empty())
    chain.emplace_back("(approximate: not every link was tested by replay)");
  page.rows("chain", chain);
  if (finding.row) page.row("data", row_in_words(*finding.row));
  if (!finding.tensors.empty()) page.row("reaches", names_in_words(finding.tensors));
  page.row("note", site.note);
  page.row("fix", fix_in_words(finding.fix));
  if (finding.reproducer.ends_with(".py")) {
    page.row("rerun", "python " + shell_word(finding.reproducer));
  } else if (!finding.reproducer.empty()) {
    page.row("rerun", "detcheck run " + shell_word(finding.reproducer) +
                          (report.rerun_options.empty() ? "" : " ") + report.rerun_options);
  }
  if (const std::optional<Shrunk>& size = finding.shrunk) {
    page.row("", fmt::format("({}, {}, {})", counted(size->steps, "step"), counted(size->nodes, "node"),
                             counted(size->rows, "row")));
  }
  page.row("id", id_of(finding));
}

void add_bisection(Page& page, const Report& report) {
  const auto listed = [](const std::vector<std::string>& names) {
    return fmt::format("`{}`", fmt::join(names, "`, `"));
  };
  page.heading(kBold, "bisect", bisection_in_words(report));
  if (!report.minimal.empty()) page.row("fewest", listed(report.minimal));
  for (const std::vector<std::string>& other : report.bisection->others) page.row("or", listed(other));
  page.row("trials", trials_in_words(*report.bisection));
}

void add_divergence(Page& page, const Divergence& divergence) {
  page.heading(kBold, "gap",
               fmt::format("{} from step {}",
                           divergence.provoked ? "a run in another allowed order differs" : "the runs differ",
                           divergence.step));
  if (!divergence.tensors.empty()) page.row("first", names_in_words(divergence.tensors));
  const auto cell = [](std::optional<double> gap) { return gap ? fmt::format("{:.1e}", *gap) : "-"; };
  const auto add_row = [&](std::string_view label, std::optional<double> GapPoint::*gap) {
    if (std::ranges::none_of(divergence.growth,
                             [&](const GapPoint& point) { return (point.*gap).has_value(); }))
      return;
    std::string cells;
    for (const GapPoint& point : divergence.growth) cells += fmt::format("{:>9}", cell(point.*gap));
    page.row(label, cells);
  };
  if (std::ranges::none_of(divergence.growth,
                           [](const GapPoint& point) { return point.loss || point.parameters; }))
    return;
  std::string steps;
  for (const GapPoint& point : divergence.growth) steps += fmt::format("{:>9}", point.step);
  page.row("step", steps);
  add_row("loss", &GapPoint::loss);
  add_row("weights", &GapPoint::parameters);
}

std::string verdict_in_words(const Report& report, Verdict verdict) {
  if (verdict == Verdict::Inconclusive) return report.inconclusive;
  std::vector<std::string> counts;
  for (const Severity severity : {Severity::Error, Severity::Warning, Severity::Note}) {
    const int64_t count = std::ranges::count(report.findings, severity, &Finding::severity);
    if (count > 0) counts.push_back(counted(count, name_of(severity)));
  }
  return counts.empty() ? "no finding" : fmt::format("{}", fmt::join(counts, ", "));
}

void add_verdict(Page& page, const Report& report, Verdict verdict) {
  page.heading(kVerdictColours[static_cast<size_t>(verdict)], name_of(verdict),
               verdict_in_words(report, verdict));
  page.row("basis", basis_in_words(report));
  if (report.runs.size() == 1) {
    const RunSummary& run = report.runs[0];
    if (!run.losses.empty())
      page.row("loss", fmt::format("{:.7g} at first, {:.7g} at last", run.losses.front(), run.losses.back()));
    if (run.fingerprint) page.row("final", fmt::format("fingerprint {:016x}", *run.fingerprint));
  }
  page.rows("unseen", {report.coverage.not_seen.begin(), report.coverage.not_seen.end()});
  if (verdict != Verdict::Inconclusive) page.row("also", report.inconclusive);
  if (!report.fixed_model.empty()) page.row("fixed", "detcheck run " + shell_word(report.fixed_model));
  std::vector<std::string> lines;
  std::istringstream output(report.last_output);
  for (std::string line; std::getline(output, line);) {
    if (!line.empty()) lines.push_back(line);
  }
  page.rows("output", lines);
}

}  // namespace

std::string text_report(const Report& report, Verdict verdict, bool colour) {
  Page page(colour);
  for (const Finding& finding : report.findings) add_finding(page, finding, report);
  if (report.bisection) add_bisection(page, report);
  if (report.divergence) add_divergence(page, *report.divergence);
  if (!report.environment.empty()) page.heading(kBold, "environment", "what differs between the runs");
  for (const auto& [name, first, second] : report.environment) {
    page.row("",
             fmt::format("{}: {} against {}", name, first.empty() ? "unset" : first,
                         second.empty() ? "unset" : second),
             0);
  }
  add_verdict(page, report, verdict);
  return page.text();
}

}  // namespace detcheck
