#include "probes/checks/resume/resume.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/check.h"
#include "cli/commands.h"
#include "cli/setup.h"
#include "core/base/folders.h"
#include "core/model/edit.h"
#include "probes/checks/checks.h"

namespace detcheck {
namespace {

Report resume_program(Check& check, const Arguments& arguments, const CheckOptions& options) {
  if (arguments.resumed.empty())
    throw Error("give the command that resumes the program: --resumed \"COMMAND\"");
  if (arguments.at) throw Error("--at is for a model file: a program stops where its own code says");
  const auto resumed = [&] { return check.open_program({"/bin/sh", "-c", arguments.resumed}); };
  // The resumed command may need what the first one has written.
  return check_resume(*check.open_program(arguments.program, false), resumed, options);
}

Report stop_and_resume(const ModelDocument& document, const CheckOptions& options, int64_t at) {
  const ScratchFolder scratch;
  const std::unique_ptr<Target> whole = open_model(document);
  const auto resumed = [&] {
    const std::filesystem::path file = scratch.path() / "stopped.safetensors";
    CheckOptions stopping = options;
    stopping.settings.steps = at - whole->first_step();
    stopping.max_runs.reset();
    record_run(*open_model(document), stopping, {.probes = ProbeLevel::None, .save = file});

    ModelDocument rest = document;
    member_of(rest.json(), "start").value = JsonTree::Object{{"step", {at}}, {"checkpoint", {file.string()}}};
    const Model model = document.to_model();
    member_of(rest.json(), "steps").value = model.first_step + model.steps - at;
    return open_model(rest);
  };
  Report report = check_resume(*whole, resumed, options);
  ++report.coverage.runs;
  return report;
}

Report resume_model(const Arguments& arguments, CheckOptions options) {
  if (!arguments.resumed.empty())
    throw Error("--resumed is for a program; a model file is stopped with --at STEP");
  ModelDocument document = read_document(arguments);
  if (const auto steps = std::exchange(options.settings.steps, std::nullopt))
    document.set("steps", std::to_string(*steps));
  const Model model = document.to_model();
  const int64_t at = arguments.at.value_or(model.first_step + model.steps / 2);
  if (at <= model.first_step || at - model.first_step >= model.steps) {
    throw Error(fmt::format("--at must leave a step on each side: the model runs steps {} to {}",
                            model.first_step, model.first_step + model.steps - 1));
  }
  // Whatever else could make two runs differ is held still.
  options.settings.side.kernels = options.settings.side.kernels.value_or(KernelFamily::Reference);
  options.settings.entropy = 0;
  options.settings.schedule.emplace();

  Report report = stop_and_resume(document, options, at);
  const auto lost = std::ranges::find(report.findings, FindingKind::Resume, &Finding::kind);
  if (lost == report.findings.end() || !is_error(*lost) || model.saving.exclude.empty()) return report;
  lost->site.source = location(model.path.filename(), model.saving.line);
  lost->fix.advice = "take these tensors out of `checkpoint.exclude`";
  if (options.verify && !options.max_runs) {
    document.set("checkpoint.exclude", "[]");
    const Report mended = stop_and_resume(document, options, at);
    lost->fix.verified = mended.verdict() == Verdict::Pass;
    report.coverage.runs += mended.coverage.runs;
  }
  return report;
}

}  // namespace

int resume_command(const Arguments& arguments) {
  Check check(arguments);
  const CheckOptions options = check.options_of(arguments);
  return check.conclude([&] {
    return arguments.program.empty() ? resume_model(arguments, options)
                                     : resume_program(check, arguments, options);
  });
}

}  // namespace detcheck
