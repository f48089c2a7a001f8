#include "cli/setup.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>

#include "cli/devices.h"
#include "cli/model_target.h"
#include "core/error.h"
#include "probes/live/live_target.h"

namespace detcheck {
namespace {

int thread_count(const std::string& text) {
  int threads = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), threads);
  if (end != text.data() + text.size() || threads < 1 || threads > kMostThreads) {
    throw Error(
        fmt::format("`threads` must be a whole number from 1 to {}, but is `{}`", kMostThreads, text));
  }
  return threads;
}

void run_shell(const std::string& command) {
  if (std::system(command.c_str()) != 0) throw Error(fmt::format("--before-each failed: {}", command));
}

}  // namespace

std::unique_ptr<Target> open_target(const Arguments& arguments, const std::vector<Assignment>& changes) {
  if (arguments.files.size() != (arguments.program.empty() ? 1 : 0)) {
    throw Error(fmt::format("give one target: `detcheck {0} model.json` or `detcheck {0} -- python train.py`",
                            arguments.command));
  }
  std::vector<Assignment> assignments = assignments_of("--set", arguments.set);
  assignments.insert(assignments.end(), changes.begin(), changes.end());
  if (!arguments.program.empty()) {
    if (!assignments.empty())
      throw Error(fmt::format("a program has no key `{}` to set", assignments[0].key));
    return make_live_target(arguments.program);
  }
  const std::string& file = arguments.files[0];
  if (file.ends_with(".py")) {
    throw Error(fmt::format("{0} is no model file; to check a script: detcheck {1} -- python {0}", file,
                            arguments.command));
  }
  ModelDocument document = ModelDocument::read(file);
  for (const auto& [key, value] : assignments) document.set(key, value);
  return std::make_unique<ModelTarget>(std::move(document));
}

bool set_on_side(Side& side, const Assignment& assignment) {
  const auto& [key, value] = assignment;
  if (key == "device") {
    check_device_name(value);
    side.device = value;
  } else if (key == "kernels" && !value.starts_with('{')) {
    if (value != "native" && value != "reference") {
      throw Error(fmt::format("`kernels` must be native or reference, but is `{}`", value));
    }
    side.kernels = value == "native" ? KernelFamily::Native : KernelFamily::Reference;
  } else if (key == "threads") {
    side.threads = thread_count(value);
  } else if (key == "isa") {
    if (value != "scalar" && value != "avx2" && value != "avx512" && value != "neon") {
      throw Error(fmt::format("`isa` must be scalar, avx2, avx512 or neon, but is `{}`", value));
    }
    side.isa = value;
  } else {
    return false;
  }
  return true;
}

CheckOptions options_of(const Arguments& arguments, ProgressLine& progress) {
  CheckOptions options{.settings = {.side = {.threads = arguments.threads, .isa = arguments.isa},
                                    .steps = arguments.steps,
                                    .ops_from_step = arguments.from_step,
                                    .list_launches = arguments.command == "run"},
                       .runs = arguments.runs,
                       .verify = !arguments.no_verify,
                       .provoke = !arguments.no_provoke,
                       .bitwise = arguments.bitwise,
                       .max_runs = arguments.max_runs,
                       .out = arguments.out,
                       .progress = [&progress](const Progress& now) { progress.show(now); }};
  if (!arguments.device.empty()) set_on_side(options.settings.side, {"device", arguments.device});
  if (!arguments.kernels.empty()) set_on_side(options.settings.side, {"kernels", arguments.kernels});
  if (!arguments.before_each.empty())
    options.before_each = [command = arguments.before_each] { run_shell(command); };
  return options;
}

}  // namespace detcheck
