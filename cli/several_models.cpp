#include "cli/several_models.h"

#include <fmt/format.h>

#include <filesystem>

#include "core/base/error.h"

namespace detcheck {
namespace {

// Models may share a file name, and their findings an id.
std::string folder_for(const std::filesystem::path& model, std::set<std::string>& taken) {
  std::string stem = model.stem().string();
  if (stem.find_first_not_of('.') == std::string::npos) stem = "model";
  std::string name = stem;
  for (int copy = 2; !taken.insert(name).second; ++copy) name = fmt::format("{}-{}", stem, copy);
  return name;
}

}  // namespace

int check_each(const Arguments& arguments, Check& check,
               const std::function<Report(Check&, const Arguments&)>& check_one) {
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

}  // namespace detcheck
