#pragma once

#include <sys/types.h>

#include <map>

namespace detcheck {

// The processes below `root` that have not exited, each with its parent.
std::map<pid_t, pid_t> descendants_of(pid_t root);

}  // namespace detcheck
