// A table's first row names its columns. Rows are numbered as the file's lines.

#include <csv.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/tensor/file_readers.h"
#include "core/tensor/number.h"
#include "core/text.h"

namespace detcheck {
namespace {

using Row = std::vector<std::string>;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// Hands libcsv one line at a time, so that the line is known and no exception has to cross C code.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter) : rest_(text) {
    constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
    if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI);
    csv_set_delim(&parser_, delimiter);
  }
  ~RowReader() { csv_free(&parser_); }
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;

  // Moves to the next row that holds something; false at the end. A lone "" is an empty cell.
  bool advance() {
    blank_line_ = empty_cells_line_ = 0;
    while (read_row()) {
      if (row_.size() == 1 || !std::ranges::all_of(row_, &std::string::empty)) return true;
      empty_cells_line_ = row_line_;
    }
    return false;
  }

  const Row& row() const { return row_; }
  int64_t line() const { return row_line_; }
  // A line just skipped that may be a row of missing values in a table this wide, or 0.
  int64_t gap(size_t width) const { return width == 1 ? blank_line_ : empty_cells_line_; }

 private:
  static void add_cell(void* text, size_t size, void* reader) {
    static_cast<RowReader*>(reader)->row_.emplace_back(trimmed({static_cast<const char*>(text), size}));
  }
  static void end_row(int /*terminator*/, void* reader) { static_cast<RowReader*>(reader)->complete_ = true; }

  std::string_view take_line() {
    size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size() - 1);
    if (rest_.substr(end).starts_with("\r\n")) ++end;
    const std::string_view line = rest_.substr(0, end + 1);
    rest_.remove_prefix(line.size());
    ++lines_read_;
    return line;
  }

  bool read_row() {
    row_.clear();
    complete_ = false;
    for (bool begun = false; !complete_ && !rest_.empty();) {
      const std::string_view line = take_line();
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

  csv_parser parser_{};
  std::string_view rest_;
  Row row_;
  bool complete_ = false;
  int64_t lines_read_ = 0;
  int64_t row_line_ = 0;
  int64_t blank_line_ = 0;
  int64_t empty_cells_line_ = 0;
};

Number parse_cell(const std::string& cell) {
  if (cell.empty()) throw Error("the cell is empty; write nan if the value is missing");
  const bool has_plus = cell.starts_with('+') && !cell.starts_with("+-");
  const char* const begin = cell.data() + (has_plus ? 1 : 0);
  const char* const end = cell.data() + cell.size();

  int64_t whole = 0;
  const std::from_chars_result as_whole = std::from_chars(begin, end, whole);
  const bool negative_zero = whole == 0 && cell.starts_with('-');
  if (as_whole.ec == std::errc{} && as_whole.ptr == end && !negative_zero) return whole;

  double real = 0;
  const std::from_chars_result as_real = std::from_chars(begin, end, real);
  if (as_real.ec == std::errc{} && as_real.ptr == end) return real;
  if (as_real.ec == std::errc::result_out_of_range) throw Error(fmt::format("{:.40} is out of range", cell));

  if (strcasecmp(cell.c_str(), "true") == 0) return int64_t{1};
  if (strcasecmp(cell.c_str(), "false") == 0) return int64_t{0};
  const bool has_comma = cell.find(',') != std::string::npos;
  throw Error(fmt::format("`{:.40}` is not a number{}", cell,
                          has_comma ? "; write it with a decimal point and no thousands separator" : ""));
}

// Another separator is refused, not followed: where it is usual, 1.234 may mean a thousand and more.
std::string separator_hint(std::string_view text, char delimiter) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  const size_t other = line.find_first_of(",;\t|");
  if (other == std::string_view::npos || line.find(delimiter) != std::string_view::npos) return "";
  return fmt::format("row 1 is separated by {}, but a .csv file needs commas and a .tsv file tabs",
                     line[other] == '\t' ? "tabs" : fmt::format("`{}`", line[other]));
}

// Reads the header, and gives the position of each wanted column.
std::vector<size_t> find_columns(RowReader& reader, const std::vector<std::string>& columns) {
  if (!reader.advance()) throw Error("the file is empty; its first row must name the columns");
  std::vector<size_t> positions(columns.size());
  try {
    for (size_t i = 0; i < columns.size(); ++i)
      positions[i] = position_of(columns[i], reader.row(), "column");
  } catch (const Error& error) {
    throw Error(fmt::format("row {}, the header: {}", reader.line(), error.what()));
  }
  return positions;
}

bool names_a_total(const std::string& cell) {
  constexpr std::array kLabels = {"total", "totals", "grand total", "sum"};
  return std::ranges::any_of(kLabels,
                             [&](const char* label) { return strcasecmp(cell.c_str(), label) == 0; });
}

// Whether some column ends in the sum of its other rows, but for a spreadsheet's rounding.
bool ends_in_sum(const Tensor& table) {
  const int64_t width = table.shape()[1];
  for (int64_t last = table.size() - width; last < table.size(); ++last) {
    double sum = 0;
    for (int64_t at = last - width; at >= 0; at -= width) sum += table.at(at);
    if (sum != 0 && std::abs(sum - table.at(last)) <= 0.01 * std::abs(sum)) return true;
  }
  return false;
}

}  // namespace

Tensor read_csv(const std::filesystem::path& path, char delimiter, const std::vector<std::string>& columns,
                DType dtype) {
  FileSource file(path);
  const std::string text = file.read_text(file.remaining(), "the table");
  if (text.find('\0') != std::string::npos) throw Error("this is not UTF-8 text; save the table as UTF-8");
  RowReader reader(text, delimiter);
  std::vector<size_t> positions;
  try {
    positions = find_columns(reader, columns);
  } catch (const Error&) {
    if (const std::string hint = separator_hint(text, delimiter); !hint.empty()) throw Error(hint);
    throw;
  }
  const Row header = reader.row();

  const Tensor element = Tensor::uninitialized(dtype, {});
  std::vector<std::byte> elements;
  int64_t rows = 0;
  int64_t total_line = 0;  // Of the latest row, if it is labelled as a total.
  for (; reader.advance(); ++rows) {
    const Row& row = reader.row();
    // Dropping it would hide a NaN, and shift the rows against those of other files.
    if (const int64_t gap = reader.gap(header.size()); gap != 0) {
      throw Error(fmt::format("row {} is empty; remove it, or write nan for each missing value", gap));
    }
    if (row.size() != header.size()) {
      throw Error(fmt::format("row {} has {}, but the header has {}", reader.line(),
                              counted(std::ssize(row), "cell"), header.size()));
    }
    total_line = std::ranges::any_of(row, names_a_total) ? reader.line() : 0;
    for (const size_t position : positions) {
      try {
        const Number number = parse_cell(row[position]);
        if (!try_store(number, element, 0)) throw Error(describe_misfit(number, dtype));
      } catch (const Error& error) {
        throw Error(fmt::format("row {}, column `{}`: {}", reader.line(), header[position], error.what()));
      }
      elements.insert(elements.end(), element.bytes(), element.bytes() + element.byte_size());
    }
  }
  if (rows == 0) throw Error("the table has no rows below its header");

  Tensor table = Tensor::uninitialized(dtype, {rows, std::ssize(columns)});
  std::ranges::copy(elements, table.bytes());
  if (total_line != 0 && ends_in_sum(table)) {
    throw Error(fmt::format("row {} is the total of the rows above it; remove it", total_line));
  }
  return table;
}

}  // namespace detcheck
