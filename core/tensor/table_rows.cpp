#include "core/tensor/table_rows.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"

namespace detcheck {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

}  // namespace

std::string_view take_line(std::string_view& text) {
  size_t end = std::min(text.find_first_of("\r\n"), text.size() - 1);
  if (text.substr(end).starts_with("\r\n")) ++end;
  const std::string_view line = text.substr(0, end + 1);
  text.remove_prefix(line.size());
  return line;
}

RowReader::RowReader(std::string_view text, char delimiter, int64_t lines_above)
    : rest_(text), lines_read_(lines_above) {
  csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
  csv_set_delim(&parser_, delimiter);
}

bool RowReader::advance() {
  blank_line_ = empty_cells_line_ = 0;
  while (read_row()) {
    if (row_.size() == 1 || !std::ranges::all_of(row_, &std::string::empty)) return true;
    empty_cells_line_ = row_line_;
  }
  return false;
}

void RowReader::add_cell(void* text, size_t size, void* reader) {
  static_cast<RowReader*>(reader)->row_.emplace_back(trimmed({static_cast<const char*>(text), size}));
}

void RowReader::end_row(int /*terminator*/, void* reader) {
  static_cast<RowReader*>(reader)->complete_ = true;
}

bool RowReader::read_row() {
  row_.clear();
  complete_ = false;
  for (bool begun = false; !complete_ && !rest_.empty();) {
    const std::string_view line = take_line(rest_);
    ++lines_read_;
    if (!begun) row_line_ = lines_read_;
    begun = begun || line.find_first_not_of(" \t\r\n") != std::string_view::npos;
    if (!begun) blank_line_ = lines_read_;
    if (csv_parse(&parser_, line.data(), line.size(), add_cell, end_row, this) != line.size()) {
      throw Error(fmt::format("row {}: a quote is out of place", row_line_));
    }
  }
  if (!complete_ && csv_fini(&parser_, add_cell, end_row, this) != 0) {
    throw Error(fmt::format("row {}: a quote is never closed", row_line_));
  }
  return complete_;
}

}  // namespace detcheck
