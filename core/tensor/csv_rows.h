#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace detcheck {

// Removes the first line from a text that is not empty, and returns it with its ending.
std::string_view take_line(std::string_view& text);

// Splits a table as RFC 4180 says, with any line ending. Cells lose the blanks round them.
class RowReader {
 public:
  using Row = std::vector<std::string>;

  RowReader(std::string_view text, char delimiter, int64_t lines_above)
      : rest_(text), delimiter_(delimiter), lines_read_(lines_above) {}

  // Moves to the next row that holds something; false at the end. A lone "" is an empty cell. Throws Error
  // for a stray quote.
  bool advance();

  const Row& row() const { return row_; }
  int64_t line() const { return row_line_; }
  // A line just skipped that may be a row of missing values in a table this wide, or 0.
  int64_t gap(size_t width) const { return width == 1 ? blank_line_ : empty_cells_line_; }

 private:
  std::string_view next_line();
  std::string take_cell(std::string_view& line);
  std::string take_quoted(std::string_view& line);
  void skip_blanks(std::string_view& line) const;

  std::string_view rest_;
  char delimiter_;
  Row row_;
  int64_t lines_read_;
  int64_t row_line_ = 0;
  int64_t blank_line_ = 0;
  int64_t empty_cells_line_ = 0;
};

}  // namespace detcheck
