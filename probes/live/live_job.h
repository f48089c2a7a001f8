#pragma once

#include "core/events/job.h"

namespace detcheck {

// Starts a command whose PyTorch processes are watched. Throws Error if it cannot start.
std::unique_ptr<Job> start_job(std::vector<std::string> command);

}  // namespace detcheck
