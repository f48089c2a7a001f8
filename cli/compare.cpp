#include <fmt/format.h>

#include <fstream>

#include "cli/check.h"
#include "cli/commands.h"
#include "core/base/json_tree.h"
#include "probes/checks/programs/programs.h"

namespace detcheck {
namespace {

constexpr int64_t kDefaultSteps = 3;

std::map<std::string, std::string> read_names(const std::string& path) {
  std::ifstream file(path);
  if (!file || std::filesystem::is_directory(path))
    throw Error(fmt::format("{}: cannot read the --map file", path));
  const auto refuse = [&](int line, std::string_view cause) {
    return Error(
        fmt::format(R"({}:{}: {}; --map takes {{"name in the second program": "name in the reference"}})",
                    path, line, cause));
  };
  JsonTree tree;
  try {
    tree = parse_json({std::istreambuf_iterator<char>(file), {}});
  } catch (const JsonSyntaxError& error) {
    throw refuse(error.line(), error.what());
  }
  if (tree.as<JsonTree::Object>() == nullptr) throw refuse(tree.line, "this is no object");
  std::map<std::string, std::string> names;
  for (const auto& [own, other] : *tree.as<JsonTree::Object>()) {
    if (other.as<std::string>() == nullptr) throw refuse(other.line, "this is no name");
    if (!names.emplace(own, *other.as<std::string>()).second)
      throw refuse(other.line, "this name comes twice");
  }
  return names;
}

}  // namespace

int compare_command(const Arguments& arguments) {
  if (arguments.program.empty() || !arguments.files.empty())
    throw Error(R"(give two programs: `detcheck compare --reference "python old.py" -- python new.py`)");
  const auto names = arguments.map.empty() ? std::map<std::string, std::string>() : read_names(arguments.map);
  Check check(arguments);
  CheckOptions options = check.options_of(arguments);
  options.settings.steps = arguments.steps.value_or(kDefaultSteps);
  return check.conclude([&] {
    return compare_programs(*check.open_program({"/bin/sh", "-c", arguments.reference}),
                            *check.open_program(arguments.program), options, names);
  });
}

}  // namespace detcheck
