#pragma once

#include <string>
#include <string_view>

namespace detcheck {

// With each control character written as an escape, so that a name from a file cannot steer a terminal.
std::string printable(std::string_view text);

// As one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace detcheck
