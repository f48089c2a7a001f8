#pragma once

namespace detcheck {

// An interrupt then says so and leaves no half-written file, and a closed pipe or a limit on a file's size
// becomes the error of a write. Programs that detcheck starts are not affected.
void handle_signals();

// From now on, the first interrupt only asks the check to end, and the second kills the program under test.
void defer_interrupts();
// Once the check has ended.
void die_if_interrupted();

}  // namespace detcheck
