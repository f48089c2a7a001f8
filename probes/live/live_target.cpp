#include "probes/live/live_target.h"

#include <fmt/format.h>

#include <cstdlib>

#include "probes/live/inspected_run.h"
#include "probes/live/spooled_run.h"

namespace detcheck {
namespace {

class LiveTarget : public Target {
 public:
  LiveTarget(std::vector<std::string> command, ProgramOptions options)
      : command_(std::move(command)), options_(std::move(options)) {}

  std::unique_ptr<Run> start(const RunSettings& settings) override {
    auto program = std::make_unique<ProgramRun>(command_, settings, options_);
    if (settings.inspect) return std::make_unique<InspectedRun>(std::move(program), numbers_);
    return spool(std::move(program), *numbers_, settings);
  }

  bool is_live() const override { return true; }
  bool can_hide(const std::string& file) const override {
    return options_.guard != nullptr && options_.guard->can_hide(file);
  }

  std::string advice(const std::string& pin) const override {
    if (pin == "seed:torch")
      return "call `torch.manual_seed(0)` before the first draw, and before the model is built";
    if (pin == "seed:tensorflow") {
      return "call `tf.random.set_seed(0)` before the first draw, and give each `tf.random.Generator` a seed";
    }
    if (pin.starts_with("determinism:")) {
      return "call `tf.config.experimental.enable_op_determinism()` as the program starts";
    }
    if (pin == "seed:python") {
      return "call `random.seed(0)` before the first draw, and give each `random.Random` a seed";
    }
    if (pin == "seed:numpy") {
      return "call `numpy.random.seed(0)` before the first draw, and give each `default_rng` a seed";
    }
    if (pin == "hashseed") return "sort each set of strings before going through it, or set PYTHONHASHSEED=0";
    const size_t at = pin.find('@');
    return fmt::format(
        "run the `{}` at {} inside `with detcheck.torch.pin():`, or call "
        "`torch.use_deterministic_algorithms(True)`",
        pin.substr(0, at), pin.substr(at + 1));
  }

  Pins outside_pins() const override {
    const char* seed = std::getenv("PYTHONHASHSEED");
    const bool is_salted = seed == nullptr || *seed == '\0' || std::string_view(seed) == "random";
    return is_salted ? Pins{"hashseed"} : Pins{};
  }

 private:
  std::vector<std::string> command_;
  ProgramOptions options_;
  std::shared_ptr<StreamNumbers> numbers_ = std::make_shared<StreamNumbers>();
};

}  // namespace

std::unique_ptr<Target> make_live_target(std::vector<std::string> command, ProgramOptions options) {
  if (command.empty()) throw Error("there is no command after `--`");
  return std::make_unique<LiveTarget>(std::move(command), std::move(options));
}

}  // namespace detcheck
