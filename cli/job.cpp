#include "cli/job.h"

#include <fmt/format.h>

#include <cstdlib>

#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/standard_streams.h"
#include "kernels/common/module.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

std::optional<Cluster>& cluster() {
  static std::optional<Cluster> only;
  return only;
}

// Open MPI's launcher sets the first, and MPICH's the second.
bool is_one_of_several_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* size = std::getenv(name)) return std::string_view(size) != "1";
  }
  return false;
}

std::unique_ptr<Network> join_job() {
  const std::filesystem::path module = module_of("mpi");
  if (!exists(module)) throw Error("this is one of several MPI ranks, but detcheck was built without MPI");
  void* entry = nullptr;
  try {
    // MPI's own plug-ins need its symbols.
    entry = load_entry(module, "detcheck_open_network", Symbols::Global);
  } catch (const Error& error) {
    throw Error(fmt::format("MPI cannot be used: {}", error.what()));
  }
  std::unique_ptr<Network> network(reinterpret_cast<decltype(&detcheck_open_network)>(entry)());
  if (network->size() == 1)
    throw Error("the job was started by another MPI than the one detcheck was built with");
  return network;
}

}  // namespace

int run_in_job(const std::function<int()>& command) {
  if (!is_one_of_several_ranks()) return command();
  const std::unique_ptr<Network> network = join_job();
  const auto abort = [&](const std::string& cause) {
    print_error(fmt::format("rank {}: {}", network->rank(), printable(cause)));
    network->abort(kExitCannotTell);
  };
  const OpenBackend open = [devices = std::make_shared<Devices>()](const Side& side) {
    return devices->backend(side);
  };
  if (network->rank() > 0) {
    try {
      Server(*network, open).serve();
    } catch (const std::exception& error) {
      abort(error.what());
    }
    return kExitPass;
  }
  cluster().emplace(*network, open, abort);
  const int status = command();
  cluster().reset();
  return status;
}

Cluster* current_cluster() {
  std::optional<Cluster>& only = cluster();
  return only ? &*only : nullptr;
}

}  // namespace detcheck
