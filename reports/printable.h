#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace detcheck {

// With each control character written as an escape, so that a name from a file cannot steer a terminal.
std::string printable(std::string_view text);

// The same for HTML and XML, between tags or in double quotes.
std::string markup_text(std::string_view text);

// Prose and `names` in turn, prose first. One part if a name's own backticks have spoilt the pairs.
std::vector<std::string_view> split_at_names(std::string_view sentence);

// As one word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace detcheck
