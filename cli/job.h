#pragma once

#include <functional>

#include "kernels/cluster/cluster.h"

// This process as one rank of an MPI job.
namespace detcheck {

// Outside a job it only calls `command`. In one, rank 0 does, and the other ranks run kernels for it until it
// returns. Gives the exit status; throws Error if the job cannot be joined.
int run_in_job(const std::function<int()>& command);

// Null outside a job.
Cluster* current_cluster();

}  // namespace detcheck
