#pragma once

#include <string_view>

// None of the prints throws, so that a closed pipe costs no report on disk.
namespace detcheck {

void print(std::string_view text);
// On standard error.
void print_note(std::string_view text);
void print_error(std::string_view cause);

// Throws Error if anything for standard output was lost.
void require_printed();

// Whether the file is a terminal that takes escape codes.
bool is_terminal(int descriptor);

}  // namespace detcheck
