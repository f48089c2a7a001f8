#include "cli/devices.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "core/base/folders.h"
#include "core/base/text.h"
#include "kernels/common/module.h"
#include "kernels/cpu/cpu_backend.h"
#include "reports/printable.h"

namespace detcheck {
namespace {

// The file that holds a device's backend, or MPI's glue.
std::filesystem::path module_of(std::string_view name) {
  return installed_part(fmt::format("detcheck-{}.so", name));
}

std::optional<int> cuda_ordinal(std::string_view device) {
  if (device == "cuda") return 0;
  if (!device.starts_with("cuda:")) return std::nullopt;
  int ordinal = -1;
  const auto [end, error] = std::from_chars(device.begin() + device.find(':') + 1, device.end(), ordinal);
  return end == device.end() && ordinal >= 0 ? std::optional(ordinal) : std::nullopt;
}

// A program brings its own CUDA libraries, so only the driver is asked.
int count_gpus() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (driver == nullptr) return 0;
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  return start != nullptr && get_count != nullptr && start(0) == 0 && get_count(&count) == 0 ? count : 0;
}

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

void check_device_name(const std::string& device) {
  if (device == "cpu" || cuda_ordinal(device) || (device == "emulated-cuda" && exists(module_of(device))))
    return;
  throw Error(fmt::format("`device` must be cpu, cuda or cuda:N, but is `{}`", device));
}

void require_side_for_program(const Side& side) {
  if (!is_on_cpu(side)) {
    const int count = count_gpus();
    if (cuda_ordinal(side.device).value_or(count) >= count) {
      throw Error(fmt::format("the device `{}` cannot be used: {}", side.device,
                              count == 0 ? "this machine has no NVIDIA driver, or no GPU that it can see"
                                         : "the driver has only " + counted(count, "GPU")));
    }
  }
  if (const auto isas = available_isas(); !side.isa.empty() && std::ranges::count(isas, side.isa) == 0) {
    throw Error(fmt::format("this processor cannot run `{}`; it has {}", side.isa, fmt::join(isas, ", ")));
  }
}

std::shared_ptr<Backend> open_gpu(const std::string& device) {
  const std::optional<int> ordinal = cuda_ordinal(device);
  const std::filesystem::path module = module_of(ordinal ? "cuda" : device);
  try {
    if (!exists(module)) throw Error("detcheck was built without the CUDA Toolkit");
    return load_backend(module, ordinal.value_or(0));
  } catch (const Error& error) {
    throw Error(fmt::format("the device `{}` cannot be used: {}", device, error.what()));
  }
}

std::shared_ptr<Backend> Devices::backend(const Side& side) {
  const int threads = side.threads.value_or(available_threads());
  const std::string isa = side.isa.empty() ? available_isas().front() : side.isa;
  std::shared_ptr<Backend>& backend = is_on_cpu(side) ? cpus_[{threads, isa}] : gpus_[side.device];
  if (!backend)
    backend = is_on_cpu(side) ? make_cpu_backend(threads, isa, Fusion::On) : open_gpu(side.device);
  return backend;
}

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
