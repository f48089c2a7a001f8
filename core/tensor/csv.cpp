#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/tensor/csv_rows.h"
#include "core/tensor/file_readers.h"
#include "core/tensor/number.h"

// A table's header is its first row that names the wanted columns. Rows are numbered as the file's lines.
namespace detcheck {
namespace {

using Row = RowReader::Row;

constexpr int64_t kMostLinesAboveHeader = 100;
constexpr std::string_view kDigits = "0123456789";

// Nothing if it is no number. Either mark may stand before the decimals.
std::optional<Number> number_in(std::string cell) {
  std::ranges::replace(cell, ',', '.');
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
  if (as_real.ec == std::errc::result_out_of_range && as_real.ptr == end) {
    throw Error(fmt::format("{:.40} is out of range", cell));
  }

  if (equal_but_for_case(cell, "true")) return int64_t{1};
  if (equal_but_for_case(cell, "false")) return int64_t{0};
  return std::nullopt;
}

Number parse_cell(const std::string& cell) {
  if (cell.empty()) throw Error("the cell is empty; write nan if the value is missing");
  if (const std::optional<Number> number = number_in(cell)) return *number;
  const bool is_grouped = cell.find_first_not_of("+-.,' 0123456789") == std::string::npos && cell.size() > 4;
  throw Error(fmt::format("`{:.40}` is not a number{}", cell,
                          is_grouped ? "; write it without thousands separators" : ""));
}

// As 1,234 and 12.500 are, but not 0.125.
bool may_be_thousands(std::string_view cell) {
  cell.remove_prefix(cell.find_first_not_of("+-"));
  const size_t mark = cell.find_first_not_of(kDigits);
  return mark >= 1 && mark <= 3 && cell[0] != '0' && cell.size() == mark + 4 &&
         cell.find_last_not_of(kDigits) == mark;
}

// Makes sure that a table's points or commas are decimal marks. Some cell must show it; a point needs no
// proof where commas or tabs part the cells.
class DecimalMark {
 public:
  explicit DecimalMark(char delimiter) : delimiter_(delimiter) {}

  void see(const std::string& cell, const std::function<std::string()>& place) {
    const size_t at = cell.find_first_of(".,");
    if (at == std::string::npos) return;
    if (first_.empty()) {
      mark_ = cell[at];
      first_ = fmt::format("{}: `{:.40}`", place(), cell);
    }
    if (cell[at] != mark_) {
      throw Error(fmt::format(
          "`{:.40}` has a {}, but {} has a {}; write one decimal mark, and no thousands separators", cell,
          name_of(cell[at]), first_, name_of(mark_)));
    }
    is_proved_ = is_proved_ || !may_be_thousands(cell);
  }

  void require_proof() const {
    if (first_.empty() || is_proved_ || (mark_ == '.' && delimiter_ != ';')) return;
    throw Error(
        fmt::format("{0} could have a decimal {1} or a thousands separator, and no other cell tells which; "
                    "add a fourth decimal to it, or remove the separators",
                    first_, name_of(mark_)));
  }

 private:
  static std::string_view name_of(char mark) { return mark == '.' ? "point" : "comma"; }

  char delimiter_;
  char mark_ = 0;
  std::string first_;
  bool is_proved_ = false;
};

struct Header {
  std::string_view text;  // From its line on.
  int64_t lines_above = 0;
  char delimiter = ',';
};

// Empty if it is no row with this delimiter, as a title with quotes in it may not be.
Row first_row(std::string_view text, char delimiter) {
  try {
    RowReader reader(text, delimiter, 0);
    return reader.advance() ? reader.row() : Row();
  } catch (const Error&) {
    return {};
  }
}

bool holds_a_number(const std::string& cell) {
  return cell.find_first_of(kDigits) != std::string::npos && number_in(cell);
}

// The cells that are spelt as `column` is, or if there are none, those in another letter case.
std::vector<size_t> cells_that_fit(const std::string& column, const Row& row) {
  const bool has_exact = std::ranges::count(row, column) > 0;
  std::vector<size_t> positions;
  for (size_t at = 0; at < row.size(); ++at) {
    if (has_exact ? row[at] == column : equal_but_for_case(row[at], column)) positions.push_back(at);
  }
  return positions;
}

// The first row that names all the columns exactly, or else in any letter case. If there is none, the
// likeliest, for the error to speak of.
Header find_header(std::string_view text, char usual, const std::vector<std::string>& columns) {
  Header best{text, 0, usual};
  std::pair<int64_t, size_t> best_score;
  for (int64_t above = 0; !text.empty() && above <= kMostLinesAboveHeader; ++above, take_line(text)) {
    for (const char delimiter : {usual, ',', ';', '\t'}) {
      const Row row = first_row(text, delimiter);
      if (std::ranges::all_of(columns, [&](const auto& name) { return std::ranges::count(row, name) > 0; }))
        return {text, above, delimiter};
      const int64_t named = std::ranges::count_if(
          columns, [&](const auto& name) { return !cells_that_fit(name, row).empty(); });
      const size_t words = std::ranges::count_if(
          row, [](const std::string& cell) { return !cell.empty() && !holds_a_number(cell); });
      const std::pair score{named, words};
      if (score > best_score) best = {text, above, delimiter};
      best_score = std::max(best_score, score);
    }
  }
  return best;
}

size_t find_column(const std::string& column, const std::vector<std::string>& columns, const Row& header) {
  const std::vector<size_t> fitting = cells_that_fit(column, header);
  if (fitting.empty() || header[fitting[0]] == column) return position_of(column, header, "column");
  if (fitting.size() > 1) {
    throw Error(fmt::format("`{}` could be the column `{}` or `{}`; spell it as the header does", column,
                            header[fitting[0]], header[fitting[1]]));
  }
  for (const std::string& other : columns) {
    if (other != column && equal_but_for_case(other, column)) {
      throw Error(
          fmt::format("`{}` and `{}` would both be the column `{}`", column, other, header[fitting[0]]));
    }
  }
  return fitting[0];
}

// Reads the header, and gives the position of each wanted column.
std::vector<size_t> find_columns(RowReader& reader, const std::vector<std::string>& columns) {
  if (!reader.advance()) throw Error("the file is empty; its first row must name the columns");
  std::vector<size_t> positions(columns.size());
  try {
    for (size_t i = 0; i < columns.size(); ++i) positions[i] = find_column(columns[i], columns, reader.row());
  } catch (const Error& error) {
    throw Error(fmt::format("row {}, the header: {}", reader.line(), error.what()));
  }
  return positions;
}

// It would be lost with the title.
void refuse_data_above(std::string_view text, const Header& header, size_t width,
                       const std::vector<size_t>& positions) {
  for (int64_t line = 1; line <= header.lines_above; ++line) {
    const Row row = first_row(take_line(text), header.delimiter);
    if (row.size() == width &&
        std::ranges::all_of(positions, [&](size_t at) { return holds_a_number(row[at]); })) {
      throw Error(fmt::format("row {} holds numbers, but is above the header; remove or move it", line));
    }
  }
}

bool names_a_total(const std::string& cell) {
  constexpr std::array kLabels = {"total", "totals", "grand total", "sum"};
  return std::ranges::any_of(kLabels, [&](const char* label) { return equal_but_for_case(cell, label); });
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

Tensor read_csv(ByteSource& source, char usual_delimiter, const std::vector<std::string>& columns,
                DType dtype) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const std::string contents = source.read_text(source.remaining(), "the table");
  if (contents.find('\0') != std::string::npos)
    throw Error("this is not UTF-8 text; save the table as UTF-8");
  const auto text =
      std::string_view(contents).substr(contents.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  const Header found = find_header(text, usual_delimiter, columns);
  RowReader reader(found.text, found.delimiter, found.lines_above);
  const std::vector<size_t> positions = find_columns(reader, columns);
  const Row header = reader.row();
  refuse_data_above(text, found, header.size(), positions);

  DecimalMark mark(found.delimiter);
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
      const auto place = [&] { return fmt::format("row {}, column `{}`", reader.line(), header[position]); };
      try {
        const Number number = parse_cell(row[position]);
        mark.see(row[position], place);
        if (!try_store(number, element, 0)) throw Error(describe_misfit(number, dtype));
      } catch (const Error& error) {
        throw Error(fmt::format("{}: {}", place(), error.what()));
      }
      elements.insert(elements.end(), element.bytes(), element.bytes() + element.byte_size());
    }
  }
  if (rows == 0) throw Error("the table has no rows below its header");
  mark.require_proof();

  Tensor table = Tensor::uninitialized(dtype, {rows, std::ssize(columns)});
  std::ranges::copy(elements, table.bytes());
  if (total_line != 0 && ends_in_sum(table)) {
    throw Error(fmt::format("row {} is the total of the rows above it; remove it", total_line));
  }
  return table;
}

}  // namespace detcheck
