#include "cli/model_target.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/job.h"
#include "core/base/text.h"
#include "core/model/pins.h"
#include "core/model/tensor_source.h"
#include "core/program/saved_state.h"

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

std::optional<Interleaving> ModelTarget::interleaving() const {
  const Model& model = unpinned_->model;
  const std::vector<SwitchPoint>& points = unpinned_->program.switch_points;
  if (model.workers.count == 1 || points.empty()) return std::nullopt;
  return Interleaving{model.workers.count, model.steps, model.seed.value_or(0), points,
                      model.workers.schedule};
}

std::string ModelTarget::own_copy_pin(const std::string& tensor) const {
  const bool is_state = std::ranges::count(unpinned_->model.state, tensor, &TensorSpec::name) > 0;
  return is_state ? std::string(kOwnCopyPin) + tensor : "";
}

void ModelTarget::save_state(const WorkerValues& values, int64_t next_step,
                             const std::filesystem::path& path) const {
  detcheck::save_state(unpinned_->model, values, next_step, path);
}

std::string ModelTarget::advice(const std::string& pin) const {
  if (pin.starts_with(kOwnCopyPin)) {
    return fmt::format(R"(set "per_worker": true on `{}`, unless the workers are meant to share it)",
                       name_in(pin));
  }
  if (name_in(pin) == kEveryReduction) return R"(add "reduce:*": "reference" to `kernels`)";
  if (pin.starts_with(kKernelPin)) return fmt::format(R"(set "kernel": "reference" on `{}`)", name_in(pin));
  return fmt::format(R"(give `{}` a number as its "seed", or let it take the model's)", name_in(pin));
}

std::vector<std::string> ModelTarget::not_covered(int64_t steps) const {
  const Model& model = unpinned_->model;
  std::vector<std::string> sentences;
  for (const auto* instructions : {&unpinned_->program.init, &unpinned_->program.step}) {
    for (const Instruction& instruction : *instructions) {
      if (instruction.draws_unseeded())
        sentences.push_back(
            fmt::format("what other draws of `{}` would do: it has no seed", instruction.site->node));
    }
  }
  for (const TensorSpec& input : model.inputs) {
    const UnreadRows unread = TensorSource(model, input, 0).unread_rows(steps);
    if (unread.count == 0) continue;
    const int64_t last = unread.first + unread.count - 1;
    sentences.push_back(fmt::format("{} of the {} of `{}`, which no step read: {} to {}{}",
                                    with_commas(unread.count), counted(unread.of, "row"), input.name,
                                    unread.first, std::min(last, unread.of - 1),
                                    last >= unread.of ? fmt::format(", and 0 to {}", last - unread.of) : ""));
  }
  return sentences;
}

bool ModelTarget::casts_floats_to_integers() const {
  std::set<Slot> floats;
  for (const auto* instructions : {&unpinned_->program.init, &unpinned_->program.step}) {
    for (const Instruction& instruction : *instructions) {
      if (is_float(instruction.dtype)) {
        floats.insert(instruction.output);
      } else if (instruction.op != nullptr && instruction.op->name == "Cast" &&
                 instruction.dtype != DType::Bool && floats.contains(instruction.inputs[0])) {
        return true;
      }
    }
  }
  return false;
}

std::optional<std::filesystem::path> ModelTarget::save_fixed(const Pins& pins,
                                                             const std::filesystem::path& folder) const {
  return pinned(pins).save_as_fixed(folder);
}

ModelDocument ModelTarget::pinned(const Pins& pins) const {
  ModelDocument document = document_;
  for (const std::string& pin : pins) {
    if (pin.starts_with(kKernelPin)) {
      document.pin_kernel(name_in(pin));
    } else if (pin.starts_with(kOwnCopyPin)) {
      document.pin_to_workers(name_in(pin));
    } else {
      document.pin_seed(name_in(pin));
    }
  }
  return document;
}

Device ModelTarget::device_for(const Side& side) {
  Cluster* cluster = current_cluster();
  return {cluster != nullptr ? cluster->open(side) : devices_.backend(side),
          side.kernels.value_or(KernelFamily::Native),
          is_on_cpu(side) ? nullptr : devices_.backend({.threads = side.threads, .isa = side.isa})};
}

}  // namespace detcheck
