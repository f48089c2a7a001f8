#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace detcheck {

// "; did you mean `x`?" for the candidate nearest to `word`, or "" if none is near.
std::string suggest_nearest(std::string_view word, const std::vector<std::string>& candidates);

// Both are for ASCII letters.
std::string lower_case(std::string text);
bool equal_but_for_case(std::string_view a, std::string_view b);

// 1234567 as "1,234,567".
std::string with_commas(int64_t number);

// "1 step", "2,000 steps".
std::string counted(int64_t number, std::string_view noun);

}  // namespace detcheck
