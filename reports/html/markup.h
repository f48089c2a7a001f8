#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reports/sections.h"

// The pieces of a page. Each takes plain text, unless it says otherwise, and returns HTML.
namespace detcheck::html {

// The files of this folder, as the build embeds them.
extern const std::string_view page_text;  // With a {name} for each part.
extern const std::string_view style_text;
extern const std::string_view script_text;

// With its `names` set as code.
std::string prose(std::string_view sentence);
std::string code(std::string_view text);
// A sign and the word, for a severity or a verdict.
std::string badge(std::string_view word);
std::string details_list(const std::vector<Detail>& details);

// Cells are HTML. A column with nothing in it is left out.
std::string table(const std::vector<std::string_view>& headings,
                  const std::vector<std::vector<std::string>>& rows);
// The contents are HTML.
std::string section(std::string_view id, std::string_view title, std::string_view contents);
std::string aside(std::string_view sentence);

}  // namespace detcheck::html
