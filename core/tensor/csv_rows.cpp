#include "core/tensor/csv_rows.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"

namespace detcheck {
namespace {

std::string trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(" \t") + 1));
}

bool has_ended(std::string_view line) { return line.empty() || line[0] == '\r' || line[0] == '\n'; }

}  // namespace

std::string_view take_line(std::string_view& text) {
  size_t end = std::min(text.find_first_of("\r\n"), text.size() - 1);
  if (text.substr(end).starts_with("\r\n")) ++end;
  const std::string_view line = text.substr(0, end + 1);
  text.remove_prefix(line.size());
  return line;
}

bool RowReader::advance() {
  blank_line_ = empty_cells_line_ = 0;
  while (!rest_.empty()) {
    std::string_view line = next_line();
    row_line_ = lines_read_;
    if (line.find_first_not_of(" \t\r\n") == std::string_view::npos) blank_line_ = row_line_;
    skip_blanks(line);
    if (has_ended(line)) continue;
    row_ = {take_cell(line)};
    while (!has_ended(line)) {
      if (line[0] != delimiter_) throw Error(fmt::format("row {}: a quote is out of place", row_line_));
      line.remove_prefix(1);
      row_.push_back(take_cell(line));
    }
    if (row_.size() == 1 || !std::ranges::all_of(row_, &std::string::empty)) return true;
    empty_cells_line_ = row_line_;
  }
  return false;
}

std::string_view RowReader::next_line() {
  ++lines_read_;
  return take_line(rest_);
}

void RowReader::skip_blanks(std::string_view& line) const {
  line.remove_prefix(std::min(line.find_first_not_of(delimiter_ == '\t' ? " " : " \t"), line.size()));
}

std::string RowReader::take_cell(std::string_view& line) {
  skip_blanks(line);
  if (line.starts_with('"')) return trimmed(take_quoted(line));
  const std::string_view cell = line.substr(0, line.find_first_of(std::string{delimiter_, '"', '\r', '\n'}));
  line.remove_prefix(cell.size());
  return trimmed(cell);
}

// It may go on over further lines.
std::string RowReader::take_quoted(std::string_view& line) {
  std::string cell;
  for (line.remove_prefix(1);; line.remove_prefix(1)) {
    while (line.find('"') == std::string_view::npos) {
      if (rest_.empty()) throw Error(fmt::format("row {}: a quote is never closed", row_line_));
      cell += line;
      line = next_line();
    }
    cell += line.substr(0, line.find('"'));
    line.remove_prefix(line.find('"') + 1);
    if (!line.starts_with('"')) break;
    cell += '"';
  }
  skip_blanks(line);
  return cell;
}

}  // namespace detcheck
