#include "reports/html/markup.h"

#include <fmt/format.h>

#include <algorithm>

#include "reports/printable.h"

namespace detcheck::html {
namespace {

std::string lines_of(const Detail& detail) {
  std::vector<std::string> lines;
  for (const std::string& line : detail.lines)
    lines.push_back(detail.form == Detail::Form::Prose ? prose(line) : markup_text(line));
  if (detail.form != Detail::Form::Prose) {
    return fmt::format(R"(<pre class="{}">{}</pre>)",
                       detail.form == Detail::Form::Code ? "command" : "aligned", fmt::join(lines, "\n"));
  }
  return lines.size() == 1 ? lines[0] : fmt::format("<ul><li>{}</li></ul>", fmt::join(lines, "</li><li>"));
}

}  // namespace

std::string prose(std::string_view sentence) {
  std::string shown;
  const std::vector<std::string_view> parts = split_at_names(sentence);
  for (size_t i = 0; i < parts.size(); ++i) shown += i % 2 == 0 ? markup_text(parts[i]) : code(parts[i]);
  return shown;
}

std::string code(std::string_view text) {
  return text.empty() ? "" : "<code>" + markup_text(text) + "</code>";
}

std::string badge(std::string_view word) {
  return fmt::format(R"(<span class="badge {0}">{0}</span>)", word);
}

std::string details_list(const std::vector<Detail>& details) {
  std::string rows;
  for (const Detail& detail : details) {
    rows += fmt::format(R"(<div data-label="{0}"><dt>{0}</dt><dd>{1}</dd></div>)", detail.label,
                        lines_of(detail));
  }
  return rows.empty() ? "" : "<dl>" + rows + "</dl>\n";
}

std::string table(const std::vector<std::string_view>& headings,
                  const std::vector<std::vector<std::string>>& rows) {
  std::string head;
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; column < headings.size(); ++column) {
    if (std::ranges::all_of(rows, [&](const auto& row) { return row[column].empty(); })) continue;
    head += fmt::format("<th>{}</th>", headings[column]);
    for (size_t i = 0; i < rows.size(); ++i) lines[i] += "<td>" + rows[i][column] + "</td>";
  }
  return fmt::format(
      R"(<div class="scrolls"><table><thead><tr>{}</tr></thead><tbody><tr>{}</tr></tbody></table></div>)",
      head, fmt::join(lines, "</tr>\n<tr>"));
}

std::string section(std::string_view id, std::string_view title, std::string_view contents) {
  return fmt::format("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", id, markup_text(title), contents);
}

std::string aside(std::string_view sentence) { return "<p class=\"aside\">" + prose(sentence) + "</p>\n"; }

}  // namespace detcheck::html
