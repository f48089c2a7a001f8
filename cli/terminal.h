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

// An interrupt then says so and leaves no half-written file, and a closed pipe or a limit on a file's size
// becomes the error of a write. Programs that detcheck starts are not affected.
void handle_signals();

// From now on, the first interrupt only asks the check to end, and the second kills the program under test.
void defer_interrupts();
// Once the check has ended.
void die_if_interrupted();

}  // namespace detcheck
