#include "reports/html/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "core/base/text.h"
#include "reports/html/markup.h"
#include "reports/phrases.h"
#include "reports/printable.h"

namespace detcheck::html {
namespace {

constexpr size_t kMostInFull = 100;
constexpr size_t kMostListed = 5000;
constexpr size_t kMostInIndex = 5;
constexpr size_t kMostOpen = 5;

std::string listing_of(const Listing& listing) {
  size_t indent = std::string::npos;
  for (const std::string& line : listing.lines) indent = std::min(indent, line.find_first_not_of(' '));
  std::string lines;
  int64_t number = listing.first;
  for (const std::string& line : listing.lines) {
    std::string spaced;
    for (const char letter : line.substr(std::min(indent, line.size())))
      spaced += letter == '\t' ? std::string(4, ' ') : std::string(1, letter);
    lines += fmt::format(R"(<{0} data-line="{1}">{2}</{0}>)", number == listing.marked ? "mark" : "span",
                         number, markup_text(spaced));
    ++number;
  }
  return "<pre class=\"listing\"><code>" + lines + "</code></pre>\n";
}

std::string effects_of(const Finding& finding) {
  if (finding.tensors.empty() || !finding.changes.empty() || !finding.accesses.empty()) return "";
  std::string names;
  for (const std::string& tensor : finding.tensors) names += code(tensor) + " ";
  return fmt::format(
      R"(<details class="effects"><summary>Effects: the tensors that it reaches</summary><p>{}</p></details>)",
      names);
}

std::string heading_of(const Section& section, const std::string& anchor) {
  return fmt::format(R"({}<h3>{}</h3><a class="link" href="#{}" aria-label="Link to this finding">#</a>)",
                     badge(section.label), prose(section.title), anchor);
}

std::string card_of(const Finding& finding, const Report& report, const std::string& anchor, bool open) {
  const Section section = finding_section(finding, report);
  // What broke and what to do, before the proof.
  std::array<std::vector<Detail>, 2> parts;
  bool is_proof = true;
  for (const Detail& detail : section.details) {
    const std::string_view label = detail.label;
    if (!label.empty()) is_proof = label != "cause" && label != "fix" && label != "rerun";
    if (label != "reaches") parts[is_proof ? 1 : 0].push_back(detail);
  }
  return fmt::format(
      "<details class=\"finding\" id=\"{}\" data-severity=\"{}\"{}><summary>{}<span "
      "class=\"place\">{}</span></summary>\n"
      "<div class=\"body\">{}{}{}</div></details>\n",
      anchor, section.label, open ? " open" : "", heading_of(section, anchor), markup_text(section.place),
      finding.listing ? listing_of(*finding.listing) : "", details_list(parts[0]) + details_list(parts[1]),
      effects_of(finding));
}

}  // namespace

FindingPlan plan_findings(const Report& report, const std::string& prefix, size_t share) {
  const size_t listed = std::min(report.findings.size(), std::max(kMostOpen, kMostListed / share));
  FindingPlan plan{.in_full = std::min(listed, std::max(kMostOpen, kMostInFull / share))};
  std::map<std::string, int> uses;
  for (size_t i = 0; i < listed; ++i) {
    // A saved report's id may be anything. Only the page's own ids lack a dash.
    std::string id = id_of(report.findings[i]);
    std::ranges::replace_if(
        id, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
    if (id.find('-') == std::string::npos) id.insert(0, "finding-");
    const int use = ++uses[id];
    plan.anchors.push_back(prefix + id + (use > 1 ? fmt::format(".{}", use) : ""));
  }
  return plan;
}

std::string findings_index(const Report& report, const FindingPlan& plan) {
  if (plan.anchors.empty()) return "";
  std::string items;
  const size_t shown = std::min(plan.anchors.size(), kMostInIndex);
  for (size_t i = 0; i < shown; ++i) {
    const Finding& finding = report.findings[i];
    items += fmt::format(R"(<li>{}<a href="#{}">{}</a><span class="place">{}</span></li>)",
                         badge(name_of(finding.severity)), plan.anchors[i], prose(headline(finding)),
                         markup_text(finding.site.source));
  }
  const auto more = static_cast<int64_t>(report.findings.size() - shown);
  if (more > 0) items += fmt::format("<li class=\"place\">and {} more</li>", with_commas(more));
  return "<ul class=\"index\">" + items + "</ul>\n";
}

std::string findings_list(const Report& report, const FindingPlan& plan) {
  std::string list;
  for (size_t i = 0; i < plan.in_full; ++i) {
    const Finding& finding = report.findings[i];
    list +=
        card_of(finding, report, plan.anchors[i], i == 0 || (i < kMostOpen && report.is_failed_by(finding)));
  }
  if (plan.in_full == report.findings.size()) return list;

  std::string folded =
      fmt::format("Folded: the first {} are shown in full, and {} more in a line each.", plan.in_full,
                  with_commas(static_cast<int64_t>(plan.anchors.size() - plan.in_full)));
  if (const size_t left = report.findings.size() - plan.anchors.size(); left > 0)
    folded += fmt::format(" The last {} are left out.", with_commas(static_cast<int64_t>(left)));
  // Closed, so that a browser need not lay thousands of lines out.
  list += R"(<details class="rest"><summary class="aside">)" + folded +
          " The JSON report has them all.</summary>\n";
  for (size_t i = plan.in_full; i < plan.anchors.size(); ++i) {
    const Section section = finding_section(report.findings[i], report);
    list += fmt::format(
        "<div class=\"finding brief\" id=\"{}\" data-severity=\"{}\">{}<span "
        "class=\"place\">{}</span></div>\n",
        plan.anchors[i], section.label, heading_of(section, plan.anchors[i]), markup_text(section.place));
  }
  return list + "</details>\n";
}

}  // namespace detcheck::html
