#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace detcheck {

// null, a whole number or bool, any other number, a string, or a list of whole numbers.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// The name of the op that is written so in any letter case; if there is none, what was written.
std::string op_name_for(const std::string& written);

}  // namespace detcheck
