#pragma once

#include <functional>

#include "probes/live/files/file_call.h"

// Sees file calls by seccomp's user notification, which no runtime or static binary can bypass.
namespace detcheck {

// Makes this thread, and the processes that it starts, wait at each file call. Returns the descriptor at
// which the calls arrive, or -1 if the system refuses.
int trap_file_calls();

// Whether `trap_file_calls` works here. It takes Linux 5.5, and some containers refuse it.
bool can_trap_file_calls();

// Replies to one call that has arrived at the descriptor. `answer` gets null for a call whose paths cannot be
// read, if that call may destroy a file.
void answer_trapped_call(int descriptor, const std::function<int(const FileCall*)>& answer);

}  // namespace detcheck
