#pragma once

#include <string_view>

// The files of this folder, as the build embeds them.
namespace detcheck::html {

extern const std::string_view page_text;  // With a {name} for each part.
extern const std::string_view style_text;
extern const std::string_view script_text;

}  // namespace detcheck::html
