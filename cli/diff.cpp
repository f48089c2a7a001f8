#include <fmt/format.h>

#include <algorithm>
#include <list>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/base/error.h"
#include "core/base/folders.h"
#include "probes/checks/compare/diff.h"
#include "probes/checks/resume/checkpoints.h"
#include "probes/live/foreign_checkpoint.h"
#include "probes/trace/trace_file.h"
#include "probes/trace/trace_folder.h"

namespace detcheck {
namespace {

namespace fs = std::filesystem;

// A checkpoint's folder that merely has a trace in it is compared whole.
bool is_folder_of_traces(const fs::path& path) {
  const auto is_weights = [](const fs::directory_entry& entry) {
    return entry.path().extension() != ".json" && !is_trace(entry) && is_checkpoint(entry);
  };
  return !traces_in(path).empty() && std::ranges::none_of(fs::directory_iterator(path), is_weights);
}

// A file of no known form counts as a trace, whose reader says what is wrong with it.
bool counts_as_trace(const fs::path& path) {
  return is_trace(path) || is_folder_of_traces(path) || !is_checkpoint(path);
}

Report diff_saved_checkpoints(const Arguments& arguments) {
  std::list<ScratchFolder> scratch;
  const ForeignReader read_foreign = [&](const std::vector<fs::path>& files) {
    return read_foreign_files(arguments.python, files, scratch.emplace_back().path());
  };
  std::array<CheckpointFiles, 2> sides;
  std::set<std::string> not_seen;
  for (size_t side = 0; side < sides.size(); ++side) {
    fs::path path = arguments.files[side];
    if (counts_as_trace(path)) {
      throw Error(fmt::format(
          "{}: {}", path.string(),
          fs::exists(path) ? "it is no checkpoint, and the other file is one" : "there is no such file"));
    }
    // Against one checkpoint, TensorFlow's folder stands for its latest, as it does in TensorFlow.
    const std::optional<fs::path> latest = latest_tensorflow_checkpoint(path);
    if (latest && !fs::is_directory(arguments.files[1 - side])) {
      not_seen.insert(
          fmt::format("all of {} but its latest checkpoint, `{}`", path.string(), latest->stem().string()));
      path = *latest;
    }
    sides[side] = open_checkpoint_files(path, read_foreign);
  }
  Report report = diff_checkpoint_files(std::move(sides[0]), std::move(sides[1]));
  report.coverage.not_seen.merge(not_seen);
  return report;
}

}  // namespace

int diff_command(const Arguments& arguments) {
  const Output output(arguments);
  if (!counts_as_trace(arguments.files[0]) || !counts_as_trace(arguments.files[1])) {
    return output.deliver(diff_saved_checkpoints(arguments));
  }
  Report report = diff_traces(arguments.files[0], arguments.files[1]);
  for (Finding& finding : report.findings) {
    if (arguments.bitwise && finding.kind == FindingKind::Mismatch) finding.severity = Severity::Error;
  }
  return output.deliver(std::move(report));
}

}  // namespace detcheck
