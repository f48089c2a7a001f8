#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/backend/backend.h"
#include "core/events/target.h"
#include "kernels/cluster/cluster.h"

// The devices that the command line names: cpu, cuda, cuda:N and, in builds with tests, emulated-cuda.
namespace detcheck {

// Throws Error if the name has none of those forms.
void check_device_name(const std::string& device);

// Throws Error, with the reason, if a program's ops could not run there.
void require_side_for_program(const Side& side);

// For any device but the CPU. Throws Error, with the reason, if it cannot be used.
std::shared_ptr<Backend> open_gpu(const std::string& device);

// This process's own backends. Each is opened once, so that runs share its threads.
class Devices {
 public:
  std::shared_ptr<Backend> backend(const Side& side);

 private:
  std::map<std::pair<int, std::string>, std::shared_ptr<Backend>> cpus_;
  std::map<std::string, std::shared_ptr<Backend>> gpus_;
};

inline bool is_on_cpu(const Side& side) { return side.device.empty() || side.device == "cpu"; }

// Outside a job it only calls `command`. In one, rank 0 does, and the other ranks run kernels for it until it
// returns. Gives the exit status; throws Error if the job cannot be joined.
int run_in_job(const std::function<int()>& command);

// Null outside a job.
Cluster* current_cluster();

}  // namespace detcheck
