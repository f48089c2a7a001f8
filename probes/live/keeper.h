#pragma once

#include "probes/live/child.h"

namespace detcheck {

// The life of the keeper process; see Child. It sends three numbers on `socket`: the errno of starting the
// command, with the descriptor of its trapped calls; its wait status; and 0 once every process has ended.
// A byte on `socket`, or its end, kills them.
[[noreturn]] void keep(const std::vector<std::string>& command, const Launch& launch,
                       const std::filesystem::path& folder, int socket, int output) noexcept;

// One of those numbers. Throws Error if the keeper has died.
int receive_from_keeper(int socket, Descriptor* attached = nullptr);

}  // namespace detcheck
