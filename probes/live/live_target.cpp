#include "probes/live/live_target.h"

#include <fmt/format.h>

#include <cstdlib>

#include "probes/live/injection.h"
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

  Abilities abilities() const override { return {.writes_op_reproducers = true}; }
  bool can_hide(const std::string& file) const override {
    return options_.guard != nullptr && options_.guard->can_hide(file);
  }

  Pins outside_pins() const override {
    const char* seed = std::getenv("PYTHONHASHSEED");
    const bool is_salted = seed == nullptr || *seed == '\0' || std::string_view(seed) == "random";
    return is_salted ? Pins{hash_seed_pin()} : Pins{};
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
