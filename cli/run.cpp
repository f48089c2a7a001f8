#include <fmt/format.h>

#include <filesystem>
#include <functional>

#include "cli/check.h"
#include "cli/commands.h"
#include "cli/devices.h"
#include "cli/setup.h"
#include "cli/terminal.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "probes/bisect/schedules.h"

namespace detcheck {
namespace {

void announce_runs(const Arguments& arguments) {
  const int compared =
      arguments.runs + (arguments.against.empty() ? 0 : 2) + (arguments.baseline.empty() ? 0 : 1);
  const std::string more = arguments.max_runs ? fmt::format("at most {} in all", *arguments.max_runs)
                                              : "usually 1 to 12 more; --max-runs and --steps limit that";
  print_note(
      fmt::format("detcheck: the program will run {}, and again to search and verify if a fault shows ({})\n",
                  counted(compared, "time"), more));
}

Report check_one(Check& check, const Arguments& arguments) {
  std::optional<ModelDocument> document;
  if (arguments.program.empty()) document = read_document(arguments);
  const std::unique_ptr<Target> target = document ? open_model(*document) : check.open_target(arguments);
  const CheckOptions options = check.options_of(arguments);

  Comparison comparison{.baseline = arguments.baseline};
  std::vector<Assignment> changes;
  for (const Assignment& assignment : assignments_of("--against", arguments.against)) {
    Side side = comparison.side.value_or(Side());
    if (assignment.key == "compile" && !document) {
      if (lower_case(assignment.value) != "off")
        throw Error(fmt::format("`compile` must be off, but is `{}`", assignment.value));
      comparison.eager_forms = true;
    } else if (assignment.key == "precision" && !document) {
      if (lower_case(assignment.value) != "float64")
        throw Error(fmt::format("for a program, `precision` must be float64, but is `{}`", assignment.value));
      side.in_float64 = true;
      comparison.side = side;
    } else if (set_on_side(side, assignment)) {
      comparison.side = side;
    } else {
      changes.push_back(assignment);
    }
  }
  if (comparison.side && !document) require_side_for_program(*comparison.side);
  const std::unique_ptr<Target> variant = changes.empty() ? nullptr : check.open_target(arguments, changes);
  comparison.variant = variant.get();
  if (variant && document &&
      read_document(arguments, changes).to_model().workers.count != document->to_model().workers.count) {
    throw Error(
        "--against cannot match ops across worker counts; `diff` the two runs' files from `record --save`");
  }

  const bool compares = arguments.only.empty();
  if (compares && arguments.max_runs.value_or(arguments.runs) < arguments.runs) {
    throw Error(fmt::format("--max-runs must allow the {} runs that are compared", arguments.runs));
  }
  if (compares && !document) announce_runs(arguments);
  Report report = compares ? check_fully(*target, options, comparison)
                           : check_once(*target, options, arguments.only == "replay");
  if (document) reproduce_findings(*document, options, comparison.side, report);
  return report;
}

// Models may share a file name, and their findings an id.
std::string folder_for(const std::filesystem::path& model, std::set<std::string>& taken) {
  std::string stem = model.stem().string();
  if (stem.find_first_not_of('.') == std::string::npos) stem = "model";
  std::string name = stem;
  for (int copy = 2; !taken.insert(name).second; ++copy) name = fmt::format("{}-{}", stem, copy);
  return name;
}

// Checks each model file as if it had been given alone, with a folder of its own in --out, and delivers the
// reports together. Throws Error before the first run if any file has a mistake.
int check_each(const Arguments& arguments, Check& check) {
  if (!arguments.baseline.empty())
    throw Error("--baseline is the trace of one model, so give only that model");
  std::vector<Arguments> checks;
  std::set<std::string> folders;
  for (const std::string& file : arguments.files) {
    Arguments& one = checks.emplace_back(arguments);
    one.files = {file};
    one.out = (std::filesystem::path(arguments.out) / folder_for(file, folders)).string();
    check.open_target(one);
  }

  Reports reports;
  for (const Arguments& one : checks) {
    Report report;
    try {
      report = check.report_of([&] { return check_one(check, one); });
    } catch (const Error& error) {
      // What the other models have shown is not lost with it.
      report.inconclusive = error.what();
    }
    reports.push_back(check.output().labelled(std::move(report), one));
  }
  return check.output().publish(reports);
}

}  // namespace

int run_command(const Arguments& arguments) {
  Check check(arguments);
  if (arguments.files.size() > 1 && arguments.program.empty()) return check_each(arguments, check);
  return check.conclude([&] { return check_one(check, arguments); });
}

}  // namespace detcheck
