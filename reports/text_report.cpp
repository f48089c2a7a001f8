#include "reports/formats.h"

#include <fmt/format.h>

#include <utility>

#include "reports/phrases.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

constexpr std::array<std::string_view, 3> kSeverityColours = {"1;31", "1;33", "1;36"};
constexpr std::array<std::string_view, 3> kVerdictColours = {"1;32", "1;31", "1;33"};
constexpr std::string_view kBold = "1";
constexpr std::string_view kLabelColour = "34";
constexpr size_t kLabelWidth = 8;

// Every piece of text passes through `printable`, which is what keeps users' text harmless.
class Page {
 public:
  explicit Page(bool colour) : colour_(colour) {}

  void add(const Section& section, std::string_view colour = kBold) {
    if (!text_.empty()) text_ += '\n';
    text_ += fmt::format("{} {}\n", painted(colour, fmt::format("{}:", section.label)),
                         painted(kBold, section.title));
    if (!section.place.empty()) row("-->", section.place, 4);
    size_t width = 0;
    for (const Detail& detail : section.details) {
      if (!detail.label.empty()) width = std::max(kLabelWidth, detail.label.size() + 1);
      std::string_view label = detail.label;
      for (const std::string& line : detail.lines) row(std::exchange(label, ""), line, width);
    }
  }
  const std::string& text() const { return text_; }

 private:
  void row(std::string_view label, std::string_view text, size_t width) {
    text_ +=
        fmt::format("  {}{}\n", painted(kLabelColour, fmt::format("{:<{}}", label, width)), printable(text));
  }
  std::string painted(std::string_view colour, std::string_view text) const {
    return colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", colour, printable(text)) : printable(text);
  }

  bool colour_;
  std::string text_;
};

// Without its indent.
std::string marked_line(const Finding& finding) {
  const std::optional<Listing>& listing = finding.listing;
  const int64_t at = listing ? int64_t{listing->marked} - listing->first : -1;
  if (at < 0 || at >= std::ssize(listing->lines)) return "";
  const std::string& line = listing->lines[at];
  return line.substr(std::min(line.size(), line.find_first_not_of(" \t")));
}

void add_findings(Page& page, const Report& report) {
  for (const Finding& finding : report.findings) {
    Section section = finding_section(finding, report);
    if (std::string line = marked_line(finding); !line.empty())
      section.details.insert(section.details.begin(), {"line", {std::move(line)}, Detail::Form::Code});
    page.add(section, kSeverityColours[static_cast<size_t>(finding.severity)]);
  }
}

void add_report(Page& page, const Report& report) {
  add_findings(page, report);
  for (const Section& section : comparison_sections(report)) page.add(section);
  page.add(verdict_section(report), kVerdictColours[static_cast<size_t>(report.verdict())]);
}

}  // namespace

std::string text_report(const Reports& reports, bool colour) {
  Page page(colour);
  const bool several = reports.size() > 1;
  const Verdict verdict = verdict_of(reports);
  Section all{name_of(verdict), verdicts_in_words(reports)};
  for (const Report& report : reports) {
    if (several) page.add({"target", report.target});
    add_report(page, report);
    all.details.push_back({name_of(report.verdict()), {report.target + ": " + verdict_in_words(report)}});
  }
  if (several) page.add(all, kVerdictColours[static_cast<size_t>(verdict)]);
  return page.text();
}

std::string text_of_findings(const Report& report, bool colour) {
  Page page(colour);
  add_findings(page, report);
  return page.text();
}

std::string plain_text(const std::vector<Section>& sections) {
  Page page(false);
  for (const Section& section : sections) page.add(section);
  return page.text();
}

}  // namespace detcheck
