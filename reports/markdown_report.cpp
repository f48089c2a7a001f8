#include "reports/formats.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "reports/phrases.h"
#include "reports/printable.h"
#include "reports/sections.h"

// It has no tables: in one, even a code span needs its bars escaped, and renderers disagree on how.
namespace detcheck {
namespace {

constexpr size_t kMostBytes = 900'000;
constexpr std::array<std::string_view, 3> kVerdictSigns = {"✅", "❌", "⚠️"};

// Enough backticks that the text cannot close them.
std::string fence_for(std::string_view text, size_t least) {
  size_t run = 0;
  for (const char letter : text) {
    run = letter == '`' ? run + 1 : 0;
    least = std::max(least, run + 1);
  }
  return std::string(least, '`');
}

std::string code(std::string_view text) {
  if (text.empty()) return "";
  const std::string fence = fence_for(text, 1);
  const std::string_view space = fence.size() > 1 ? " " : "";
  return fmt::format("{0}{1}{2}{1}{0}", fence, space, printable(text));
}

// Also breaks up what would become a link by itself.
std::string escaped(std::string_view text) {
  std::string shown;
  const std::string safe = printable(text);
  for (size_t i = 0; i < safe.size(); ++i) {
    const bool begins_link = safe.compare(i, 3, "://") == 0 || (safe[i] == '.' && shown.ends_with("www"));
    if (begins_link || std::string_view("\\`*_[]<>&|~#$@").find(safe[i]) != std::string_view::npos)
      shown += '\\';
    shown += safe[i];
  }
  return shown;
}

std::string prose(std::string_view sentence) {
  std::string shown;
  const std::vector<std::string_view> parts = split_at_names(sentence);
  for (size_t i = 0; i < parts.size(); ++i) shown += i % 2 == 0 ? escaped(parts[i]) : code(parts[i]);
  return shown;
}

// At the start of a line, spaces would begin code, and a dash or a number would begin a list.
std::string item(std::string line) {
  line.erase(0, line.find_first_not_of(' '));
  const size_t mark = line.find_first_not_of("0123456789");
  if (mark < line.size() &&
      std::string_view(mark == 0 ? "+-" : ".)").find(line[mark]) != std::string_view::npos)
    line.insert(mark, "\\");
  return "- " + line + "\n";
}

std::string detail_text(const Detail& detail) {
  const std::string label = detail.label.empty() ? "" : fmt::format("**{}** ", detail.label);
  const auto shown = detail.form == Detail::Form::Prose ? prose : code;
  if (detail.lines.size() == 1) return item(label + shown(detail.lines[0]));
  std::string text = item(label);
  if (detail.form == Detail::Form::Aligned) {
    const std::string fence = "  " + fence_for(fmt::format("{}", fmt::join(detail.lines, "\n")), 3) + "\n";
    text += fence;
    for (const std::string& line : detail.lines) text += "  " + printable(line) + "\n";
    return text + fence;
  }
  for (const std::string& line : detail.lines) text += "  " + item(shown(line));
  return text;
}

std::string details_text(const Section& section) {
  std::string text = section.place.empty() ? "" : item("**at** " + escaped(section.place));
  for (const Detail& detail : section.details) text += detail_text(detail);
  return text + "\n";
}

std::string section_text(const Section& section) {
  return fmt::format("### {}: {}\n\n{}", section.label, prose(section.title), details_text(section));
}

std::string heading(std::string_view marks, Verdict verdict, std::string_view text) {
  return fmt::format("{} {} detcheck {}: {}\n\n", marks, kVerdictSigns[static_cast<size_t>(verdict)],
                     name_of(verdict), text);
}

std::string report_text(const Report& report, size_t most_bytes) {
  std::string text = heading("##", report.verdict(), code(report.target)) +
                     "Result: " + prose(verdict_in_words(report)) + "\n\n" +
                     details_text(verdict_section(report));
  std::string ending;
  for (const Section& section : comparison_sections(report)) ending += section_text(section);
  int64_t left = std::ssize(report.findings);
  for (const Finding& finding : report.findings) {
    const std::string more = section_text(finding_section(finding, report));
    if (text.size() + more.size() + ending.size() > most_bytes) break;
    text += more;
    --left;
  }
  if (left > 0)
    text += fmt::format("Left out for size: {}. The JSON report has them all.\n\n", counted(left, "finding"));
  return text + ending;
}

}  // namespace

std::string markdown_report(const Reports& reports) {
  std::string text;
  if (reports.size() > 1) {
    text = heading("#", verdict_of(reports), verdicts_in_words(reports));
    for (const Report& report : reports) {
      text += item(fmt::format("**{}** {}: {}", name_of(report.verdict()), code(report.target),
                               prose(verdict_in_words(report))));
    }
    text += "\n";
  }
  for (const Report& report : reports) text += report_text(report, kMostBytes / reports.size());
  return text;
}

}  // namespace detcheck
