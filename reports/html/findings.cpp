#include "reports/html/findings.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <span>

#include "core/base/text.h"
#include "reports/formats.h"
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

std::string listings_of(const Finding& finding) {
  std::string own = finding.listing ? listing_of(*finding.listing) : "";
  if (!finding.counterpart || !finding.counterpart->listing) return own;
  const auto side = [](std::string_view caption, const std::string& source, const std::string& listing) {
    return fmt::format("<figure><figcaption>{}: {}</figcaption>{}</figure>", caption, markup_text(source),
                       listing);
  };
  return fmt::format(
      "<div class=\"sides\">{}{}</div>\n",
      side("The reference", finding.counterpart->source, listing_of(*finding.counterpart->listing)),
      side("This program", finding.site.source, own));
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
      listings_of(finding), details_list(parts[0]) + details_list(parts[1]), effects_of(finding));
}

using Json = nlohmann::ordered_json;

constexpr size_t kMostCurves = 4;
constexpr size_t kMostPoints = 1200;

// Runs that gave the same losses.
struct Curve {
  std::span<const double> losses;
  std::vector<size_t> runs;
};

bool is_same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

std::vector<Curve> curves_of(const std::vector<RunSummary>& runs) {
  std::vector<Curve> curves;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs[i].losses.empty()) continue;
    auto same = std::ranges::find_if(curves, [&](const Curve& curve) {
      return std::ranges::equal(curve.losses, runs[i].losses, is_same);
    });
    if (same == curves.end() && curves.size() == kMostCurves) continue;
    if (same == curves.end()) same = curves.insert(same, {runs[i].losses});
    same->runs.push_back(i);
  }
  return curves;
}

// Of each stretch of a long curve: the lowest and highest loss, the first that is not finite, and the first
// and widest gap from `reference`.
void add_telling_points(std::span<const double> losses, std::span<const double> reference, size_t stretch,
                        std::set<size_t>& points) {
  const auto gap = [&](size_t at) {
    return at < reference.size() ? std::abs(losses[at] - reference[at]) : 0;
  };
  for (size_t start = 0; start < losses.size(); start += stretch) {
    std::vector<size_t> all(std::min(stretch, losses.size() - start));
    std::iota(all.begin(), all.end(), start);
    const auto [low, high] = std::ranges::minmax(all, {}, [&](size_t at) { return losses[at]; });
    points.insert({low, high, std::ranges::max(all, {}, gap)});
    for (const auto found : {std::ranges::find_if(all, [&](size_t at) { return !std::isfinite(losses[at]); }),
                             std::ranges::find_if(all, [&](size_t at) { return gap(at) > 0; })}) {
      if (found != all.end()) points.insert(*found);
    }
  }
  points.insert(losses.size() - 1);
}

Json curves_json(const std::vector<RunSummary>& runs) {
  const std::vector<Curve> curves = curves_of(runs);
  size_t longest = 0;
  for (const Curve& curve : curves) longest = std::max(longest, curve.losses.size());
  const size_t stretch = longest <= kMostPoints ? 1 : 4 * longest / kMostPoints + 1;
  std::set<size_t> points;
  for (const Curve& curve : curves) add_telling_points(curve.losses, curves[0].losses, stretch, points);

  Json lines = Json::array();
  for (const Curve& curve : curves) {
    Json losses = Json::array();
    // One that is not finite becomes null.
    for (const size_t at : points) {
      if (at < curve.losses.size()) losses.push_back(curve.losses[at]);
    }
    lines.push_back({{"runs", curve.runs}, {"count", curve.losses.size()}, {"losses", std::move(losses)}});
  }
  return {{"points", points}, {"count", longest}, {"lines", std::move(lines)}};
}

// Names then read the same in the figures as in the rest of the page.
void make_printable(Json& json) {
  if (json.is_string()) json = printable(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (Json& item : json) make_printable(item);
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

std::string figure_data(const Report& report, const FindingPlan& plan) {
  Report shown = report;
  shown.findings.resize(plan.in_full);
  for (RunSummary& run : shown.runs) run.losses.clear();
  Json json = json_of(std::move(shown));
  for (size_t i = 0; i < plan.in_full; ++i) json["findings"][i]["anchor"] = plan.anchors[i];
  json["curves"] = curves_json(report.runs);
  make_printable(json);
  std::string text;
  // The library leaves `</script>` as it is.
  for (const char letter : json.dump())
    text += letter == '<' ? std::string("\\u003c") : std::string(1, letter);
  return text;
}

}  // namespace detcheck::html
