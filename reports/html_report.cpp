#include "reports/formats.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "reports/html/findings.h"
#include "reports/html/markup.h"
#include "reports/phrases.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

using namespace html;
using Rows = std::vector<std::vector<std::string>>;

std::string verdict_header(Verdict verdict, std::string_view words, std::string_view contents) {
  return fmt::format("<header class=\"verdict {}\"><h1>{} <span>{}</span></h1>\n{}</header>\n",
                     name_of(verdict), badge(name_of(verdict)), prose(words), contents);
}

std::string command_of(const Report& report) {
  const std::string line = report.command_line.empty()
                               ? fmt::format("detcheck {} {}", report.command, report.target)
                               : report.command_line;
  return "<pre class=\"command\">" + markup_text(line) + "</pre>\n";
}

std::string header_of(const Report& report, const FindingPlan& plan, bool is_alone) {
  Section section = verdict_section(report);
  // A pass is only as good as its gaps, so they stay beside it.
  if (report.verdict() == Verdict::Fail)
    std::erase_if(section.details, [](const Detail& detail) { return detail.label == "unseen"; });
  return verdict_header(report.verdict(), is_alone ? section.title : report.target + ": " + section.title,
                        command_of(report) + findings_index(report, plan) + details_list(section.details));
}

std::string card_of(const Section& section) {
  return fmt::format("<div class=\"card\"><h3>{}</h3>{}</div>\n", prose(section.title),
                     details_list(section.details));
}

// The scripts draw the gap's growth.
std::string divergence_of(const Divergence& divergence) {
  const std::string first =
      divergence.tensors.empty() ? "" : ", first in " + names_in_words(divergence.tensors);
  return "<p class=\"lead\">" + prose(divergence_section(divergence).title + first) + ".</p>\n";
}

std::string runs_table(const Report& report) {
  Rows rows;
  for (const RunSummary& run : report.runs) {
    rows.push_back({std::to_string(rows.size() + 1),
                    markup_text(run.gpu.empty() ? run.device : run.device + ", " + run.gpu),
                    markup_text(run.kernel_set.empty() ? run.kernels : run.kernel_set), markup_text(run.isa),
                    run.threads > 0 ? std::to_string(run.threads) : "", with_commas(run.steps),
                    run.losses.empty() ? "" : code(number_in(DType::Float32, run.losses.back())),
                    run.fingerprint ? code(fmt::format("{:016x}", *run.fingerprint)) : ""});
  }
  return table({"Run", "Device", "Kernels", "ISA", "Threads", "Steps", "Last loss", "Final fingerprint"},
               rows);
}

std::string environment_table(const Report& report) {
  const auto value = [](const std::string& text) { return text.empty() ? "<i>unset</i>" : code(text); };
  Rows rows;
  for (const auto& [name, first, second] : report.environment)
    rows.push_back({markup_text(name), value(first), value(second)});
  return table({"What differs", "First run", "Second run"}, rows);
}

std::string coverage_of(const Coverage& coverage) {
  std::string counts;
  for (const auto& [count, what] : {std::pair<int64_t, const char*>{coverage.runs, "runs in all"},
                                    {coverage.streams, coverage.are_workers ? "workers" : "ranks"},
                                    {coverage.ops, "ops probed"},
                                    {coverage.probes, "tensors probed"},
                                    {coverage.replays, "replays"},
                                    {coverage.skipped_steps, "updates skipped"}}) {
    counts += fmt::format("<li>{}<b>{}</b></li>", what, with_commas(count));
  }
  const std::string unseen =
      coverage.not_seen.empty()
          ? aside("The check knows of nothing that it missed in the steps that ran.")
          : details_list({{"not seen", {coverage.not_seen.begin(), coverage.not_seen.end()}}});
  return "<ul class=\"counts\">" + counts + "</ul>\n" + unseen;
}

std::string article_of(const Report& report, const FindingPlan& plan, const std::string& prefix) {
  std::string page = header_of(report, plan, prefix.empty());
  if (report.bisection)
    page += section(prefix + "bisection", "Bisection", card_of(bisection_section(report)));
  if (!report.findings.empty()) page += section(prefix + "findings", "Findings", findings_list(report, plan));
  if (!report.runs.empty()) {
    page += section(prefix + "runs", "Runs",
                    (report.divergence ? divergence_of(*report.divergence) : "") + runs_table(report));
  }
  if (!report.environment.empty())
    page += section(prefix + "environment", "Environment", environment_table(report));
  page += section(prefix + "coverage", "Coverage", coverage_of(report.coverage));
  return fmt::format("<article id=\"{0}report\" data-prefix=\"{0}\">\n{1}</article>\n", prefix, page);
}

std::string prefix_of(size_t position) { return fmt::format("{}.", position + 1); }

std::string overview_of(const Reports& reports) {
  std::string items;
  for (size_t i = 0; i < reports.size(); ++i) {
    items += fmt::format(R"(<li>{}<a href="#{}report">{}</a><span class="place">{}</span></li>)",
                         badge(name_of(reports[i].verdict())), prefix_of(i), markup_text(reports[i].target),
                         prose(verdict_in_words(reports[i])));
  }
  return verdict_header(verdict_of(reports), verdicts_in_words(reports),
                        "<ul class=\"index\">" + items + "</ul>\n");
}

}  // namespace

std::string html_report(const Reports& given) {
  Reports reports = given;
  std::ranges::stable_sort(reports, {},
                           [](const Report& report) { return report.verdict() == Verdict::Pass; });
  const bool several = reports.size() > 1;
  std::string body = several ? overview_of(reports) : "";
  std::vector<std::string> data;
  for (size_t i = 0; i < reports.size(); ++i) {
    const std::string prefix = several ? prefix_of(i) : "";
    const FindingPlan plan = plan_findings(reports[i], prefix, reports.size());
    body += article_of(reports[i], plan, prefix);
    data.push_back(figure_data(reports[i], plan));
  }
  const std::string title = fmt::format("{}: {} · detcheck", name_of(verdict_of(reports)),
                                        several ? verdicts_in_words(reports) : reports.front().target);
  return fmt::format(fmt::runtime(page_text), fmt::arg("title", markup_text(title)),
                     fmt::arg("style", style_text), fmt::arg("body", body),
                     fmt::arg("data", fmt::format("[{}]", fmt::join(data, ","))),
                     fmt::arg("script", script_text));
}

}  // namespace detcheck
