#pragma once

#include "probes/live/child.h"

namespace detcheck {

// The life of the keeper process; see Child. It sends two numbers on `socket`: the errno of starting the
// command, then its wait status once every process has ended. A byte on `socket`, or its end, kills them.
[[noreturn]] void keep(const std::vector<std::string>& command, const Child::Variables& variables,
                       const std::filesystem::path& folder, int socket, int output) noexcept;

}  // namespace detcheck
