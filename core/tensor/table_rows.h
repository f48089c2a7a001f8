#pragma once

#include <csv.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace detcheck {

using Row = std::vector<std::string>;

// Removes the first line from a text that is not empty, and returns it with its ending.
std::string_view take_line(std::string_view& text);

// Hands libcsv one line at a time, so that the line is known and no exception has to cross C code.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter, int64_t lines_above);
  ~RowReader() { csv_free(&parser_); }
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;

  // Moves to the next row that holds something; false at the end. A lone "" is an empty cell.
  bool advance();

  const Row& row() const { return row_; }
  int64_t line() const { return row_line_; }
  // A line just skipped that may be a row of missing values in a table this wide, or 0.
  int64_t gap(size_t width) const { return width == 1 ? blank_line_ : empty_cells_line_; }

 private:
  static void add_cell(void* text, size_t size, void* reader);
  static void end_row(int terminator, void* reader);
  bool read_row();

  csv_parser parser_{};
  std::string_view rest_;
  Row row_;
  bool complete_ = false;
  int64_t lines_read_;
  int64_t row_line_ = 0;
  int64_t blank_line_ = 0;
  int64_t empty_cells_line_ = 0;
};

}  // namespace detcheck
