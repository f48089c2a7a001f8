#pragma once

#include <string>

namespace detcheck {

// The name of the op that is written so in any letter case; if there is none, what was written.
std::string op_name_for(const std::string& written);

}  // namespace detcheck
