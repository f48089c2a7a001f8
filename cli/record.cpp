#include "cli/check.h"
#include "cli/commands.h"
#include "core/base/error.h"
#include "core/tensor/tensor_file.h"
#include "probes/checks/checks.h"

namespace detcheck {

int record_command(const Arguments& arguments) {
  Check check(arguments);
  const std::unique_ptr<Target> target = check.open_target(arguments);
  if (!arguments.save.empty()) {
    if (target->model_file() == nullptr)
      throw Error("--save needs a model file: a program saves its own checkpoints");
    if (format_of(arguments.save) != FileFormat::Safetensors)
      throw Error("--save needs a name that ends in .safetensors");
  }
  Recording recording{
      .replay = arguments.probe == "replay", .trace = arguments.trace, .save = arguments.save};
  if (arguments.probe != "gradients")
    recording.probes = arguments.probe == "none" ? ProbeLevel::None : ProbeLevel::Ops;

  return check.conclude([&] { return record_run(*target, check.options_of(arguments), recording); });
}

}  // namespace detcheck
