#include "cli/commands.h"
#include "cli/output.h"
#include "cli/setup.h"
#include "core/error.h"
#include "core/tensor/tensor_file.h"
#include "probes/checks/checks.h"

namespace detcheck {

int record_command(const Arguments& arguments) {
  const Output output(arguments);
  const std::unique_ptr<Target> target = open_target(arguments);
  if (!arguments.save.empty()) {
    if (target->is_live()) throw Error("--save needs a model file: a program saves its own checkpoints");
    if (format_of(arguments.save) != FileFormat::Safetensors)
      throw Error("--save needs a name that ends in .safetensors");
  }
  Recording recording{.trace = arguments.trace, .save = arguments.save};
  if (arguments.probe != "gradients")
    recording.probes = arguments.probe == "ops" ? ProbeLevel::Ops : ProbeLevel::None;

  ProgressLine progress(target->is_live());
  Report report = record_run(*target, options_of(arguments, progress), recording);
  progress.clear();
  return output.deliver(std::move(report));
}

}  // namespace detcheck
