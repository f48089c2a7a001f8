#include "cli/model_target.h"

#include <fmt/format.h>

#include "cli/devices.h"
#include "core/program/pins.h"
#include "core/write_file.h"
#include "kernels/cpu/cpu_backend.h"

namespace detcheck {
namespace {

std::string name_in(const std::string& pin) { return pin.substr(pin.find(':') + 1); }

}  // namespace

ModelTarget::ModelTarget(ModelDocument document)
    : document_(std::move(document)), unpinned_(std::make_shared<LoweredModel>(document_.to_model())) {}

std::unique_ptr<Run> ModelTarget::start(const RunSettings& settings) {
  std::optional<Device> other_side;
  if (settings.other_side) other_side = device_for(*settings.other_side);
  return execute(
      settings.pins.empty() ? unpinned_ : std::make_shared<LoweredModel>(pinned(settings.pins).to_model()),
      settings, device_for(settings.side), other_side);
}

std::string ModelTarget::advice(const std::string& pin) const {
  if (pin.starts_with(kKernelPin)) return fmt::format(R"(set "kernel": "reference" on `{}`)", name_in(pin));
  return fmt::format(R"(give `{}` a number as its "seed", or let it take the model's)", name_in(pin));
}

std::optional<std::filesystem::path> ModelTarget::save_fixed(const Pins& pins,
                                                             const std::filesystem::path& folder) const {
  const std::filesystem::path path =
      folder / unpinned_->model.path.filename().replace_extension(".fixed.json");
  write_file(path, {pinned(pins).to_text(path)});
  return path;
}

ModelDocument ModelTarget::pinned(const Pins& pins) const {
  ModelDocument document = document_;
  for (const std::string& pin : pins) {
    if (pin.starts_with(kKernelPin)) {
      document.pin_kernel(name_in(pin));
    } else {
      document.pin_seed(name_in(pin));
    }
  }
  return document;
}

Device ModelTarget::device_for(const Side& side) {
  const int threads = side.threads.value_or(available_threads());
  const std::string isa = side.isa.empty() ? available_isas().front() : side.isa;
  std::shared_ptr<Backend>& backend = backends_[{threads, isa}];
  if (!backend) backend = make_cpu_backend(threads, isa);
  const KernelFamily kernels = side.kernels.value_or(KernelFamily::Native);
  if (side.device.empty() || side.device == "cpu") return {backend, kernels};
  std::shared_ptr<Backend>& gpu = gpus_[side.device];
  if (!gpu) gpu = open_gpu(side.device);
  return {gpu, kernels, backend};
}

}  // namespace detcheck
