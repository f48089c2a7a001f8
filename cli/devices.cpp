#include "cli/devices.h"

#include <fmt/format.h>

#include <charconv>
#include <optional>

#include "core/base/error.h"
#include "core/base/installed_part.h"
#include "kernels/common/module.h"
#include "kernels/cpu/cpu_backend.h"

namespace detcheck {
namespace {

std::optional<int> cuda_ordinal(std::string_view device) {
  if (device == "cuda") return 0;
  if (!device.starts_with("cuda:")) return std::nullopt;
  int ordinal = -1;
  const auto [end, error] = std::from_chars(device.begin() + device.find(':') + 1, device.end(), ordinal);
  return end == device.end() && ordinal >= 0 ? std::optional(ordinal) : std::nullopt;
}

}  // namespace

std::filesystem::path module_of(std::string_view name) {
  return installed_part(fmt::format("detcheck-{}.so", name));
}

void check_device_name(const std::string& device) {
  if (device == "cpu" || cuda_ordinal(device) || (device == "emulated-cuda" && exists(module_of(device))))
    return;
  throw Error(fmt::format("`device` must be cpu, cuda or cuda:N, but is `{}`", device));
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

}  // namespace detcheck
