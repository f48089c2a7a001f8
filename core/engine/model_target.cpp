#include "core/engine/executor.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/model/pins.h"
#include "core/model/tensor_source.h"
#include "core/program/saved_state.h"

namespace detcheck {
namespace {

class ModelTarget : public Target, public ModelFile {
 public:
  ModelTarget(ModelDocument document, std::function<Device(const Side&)> open_device)
      : document_(std::move(document)),
        open_device_(std::move(open_device)),
        unpinned_(std::make_shared<LoweredModel>(document_.to_model())),
        abilities_{.sees_all_values = true,
                   .has_stable_names = true,
                   .reruns_freely = true,
                   .reorders = true,
                   .rewinds = true,
                   .lists_launches = true,
                   .takes_any_side = true,
                   .has_workers = true,
                   .probes_show_every_nan = !casts_floats_to_integers()} {}

  std::unique_ptr<Run> start(const RunSettings& settings) override {
    std::optional<Device> other_side;
    if (settings.other_side) other_side = open_device_(*settings.other_side);
    return execute(
        settings.pins.empty() ? unpinned_ : std::make_shared<LoweredModel>(pinned(settings.pins).to_model()),
        settings, open_device_(settings.side), other_side);
  }

  Abilities abilities() const override { return abilities_; }
  const ModelFile* model_file() const override { return this; }
  int64_t first_step() const override { return unpinned_->model.first_step; }
  std::vector<const Site*> idle_ops() const override { return unpinned_->program.idle_dropouts; }

  std::optional<Interleaving> interleaving() const override {
    const Model& model = unpinned_->model;
    const std::vector<SwitchPoint>& points = unpinned_->program.switch_points;
    if (model.workers.count == 1 || points.empty()) return std::nullopt;
    return Interleaving{model.workers.count, model.steps, model.seed.value_or(0), points,
                        model.workers.schedule};
  }

  Pin own_copy_pin(const std::string& tensor) const override {
    if (std::ranges::count(unpinned_->model.state, tensor, &TensorSpec::name) == 0) return {};
    return {
        std::string(kOwnCopyPin), tensor,
        fmt::format(R"(set "per_worker": true on `{}`, unless the workers are meant to share it)", tensor)};
  }

  std::vector<std::string> not_covered(int64_t steps) const override {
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
      sentences.push_back(
          fmt::format("{} of the {} of `{}`, which no step read: {} to {}{}", with_commas(unread.count),
                      counted(unread.of, "row"), input.name, unread.first, std::min(last, unread.of - 1),
                      last >= unread.of ? fmt::format(", and 0 to {}", last - unread.of) : ""));
    }
    return sentences;
  }

  void save_state(const WorkerValues& values, int64_t next_step,
                  const std::filesystem::path& path) const override {
    detcheck::save_state(unpinned_->model, values, next_step, path);
  }

  std::filesystem::path save_fixed(const Pins& pins, const std::filesystem::path& folder) const override {
    return pinned(pins).save_as_fixed(folder);
  }

 private:
  bool casts_floats_to_integers() const {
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

  ModelDocument pinned(const Pins& pins) const {
    ModelDocument document = document_;
    for (const Pin& pin : pins) {
      if (pin.kind == kKernelPin) document.pin_kernel(pin.subject);
      if (pin.kind == kOwnCopyPin) document.pin_to_workers(pin.subject);
      if (pin.kind == kSeedPin) document.pin_seed(pin.subject);
    }
    return document;
  }

  ModelDocument document_;
  std::function<Device(const Side&)> open_device_;
  std::shared_ptr<const LoweredModel> unpinned_;
  Abilities abilities_;
};

}  // namespace

std::unique_ptr<Target> make_model_target(ModelDocument document,
                                          std::function<Device(const Side&)> open_device) {
  return std::make_unique<ModelTarget>(std::move(document), std::move(open_device));
}

}  // namespace detcheck
