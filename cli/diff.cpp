#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/error.h"
#include "core/scratch_folder.h"
#include "core/tensor/tensor_file.h"
#include "probes/checks/checkpoints.h"
#include "probes/checks/checks.h"
#include "probes/live/foreign_checkpoint.h"
#include "probes/trace/trace_file.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

enum class Form : uint8_t { Trace, Checkpoint, Foreign };

// A file of no known name counts as a trace, whose reader says what is wrong with it.
Form form_of(const fs::path& path) {
  if (fs::is_directory(path)) return fs::exists(path / "checkpoint") ? Form::Foreign : Form::Checkpoint;
  if (is_trace(path)) return Form::Trace;
  const std::optional<FileFormat> format = format_of(path);
  if ((format && has_keys(*format)) || path.extension() == ".json") return Form::Checkpoint;
  const std::set<fs::path> foreign = {".pt", ".pth", ".bin", ".ckpt", ".tar", ".index"};
  return foreign.contains(path.extension()) || fs::exists(path.string() + ".index") ? Form::Foreign
                                                                                    : Form::Trace;
}

Report diff_checkpoint_files(const Arguments& arguments) {
  std::optional<ScratchFolder> scratch;
  std::array<Checkpoint, 2> checkpoints;
  for (size_t side = 0; side < checkpoints.size(); ++side) {
    fs::path path = arguments.files[side];
    if (form_of(path) == Form::Trace) {
      throw Error(fmt::format(
          "{}: {}", path.string(),
          fs::exists(path) ? "it is no checkpoint, and the other file is one" : "there is no such file"));
    }
    if (form_of(path) == Form::Foreign) {
      if (!scratch) scratch.emplace();
      path = scratch->path() / fmt::format("{}.safetensors", side);
      convert_checkpoint(arguments.python, arguments.files[side], path);
    }
    checkpoints[side] = open_checkpoint(path);
  }
  return diff_checkpoints(std::move(checkpoints[0]), std::move(checkpoints[1]));
}

}  // namespace

int diff_command(const Arguments& arguments) {
  const Output output(arguments);
  if (form_of(arguments.files[0]) != Form::Trace || form_of(arguments.files[1]) != Form::Trace) {
    return output.deliver(diff_checkpoint_files(arguments));
  }
  Report report = diff_traces(arguments.files[0], arguments.files[1]);
  for (Finding& finding : report.findings) {
    if (arguments.bitwise && finding.kind == FindingKind::Mismatch) finding.severity = Severity::Error;
  }
  return output.deliver(std::move(report));
}

}  // namespace detcheck
