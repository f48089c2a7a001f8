#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/output_files.h"
#include "cli/terminal.h"
#include "core/base/json_tree.h"
#include "core/base/write_file.h"
#include "core/program/survey.h"

namespace detcheck {
namespace {

constexpr std::array<std::string_view, 4> kFreedomNames = {"", "split", "order", "draw"};
constexpr std::string_view kLegend = R"(
What can change an op's bits, besides its inputs:
  split  its native kernel splits sums by thread count and instruction set; it repeats while those stay
  order  its native kernel commits updates as threads arrive; it can differ from run to run
  draw   it draws random numbers; it repeats if it has a seed
Reference kernels give the same bits in every run, on any thread count and instruction set.
)";

std::vector<std::string> names_of(const std::set<Freedom>& freedoms) {
  std::vector<std::string> names;
  names.reserve(freedoms.size());
  for (const Freedom freedom : freedoms) names.emplace_back(kFreedomNames[static_cast<size_t>(freedom)]);
  return names;
}

std::vector<std::string> kernels_of(const OpSurvey& found) {
  for (const Freedom freedom : {Freedom::Split, Freedom::Order}) {
    if (found.forward.contains(freedom) || found.backward.contains(freedom)) return {"reference", "native"};
  }
  return {"reference"};
}

std::string cell(const std::vector<std::string>& names) {
  return names.empty() ? "-" : fmt::format("{}", fmt::join(names, ", "));
}

JsonTree json_list(const std::vector<std::string>& names) {
  JsonTree::Array items;
  for (const std::string& name : names) items.push_back({name});
  return {items};
}

}  // namespace

int ops_command(const Arguments& arguments) {
  require_safe_outputs(arguments);
  constexpr std::string_view kRow = "{:<27}{:<20}{:<15}{}\n";
  print(fmt::format(kRow, "op", "kernels", "forward", "gradient"));
  JsonTree::Array rows;
  for (const OpDef& op : all_ops()) {
    if (op.internal) continue;
    const OpSurvey found = survey(op);
    print(fmt::format(kRow, op.name, cell(kernels_of(found)), cell(names_of(found.forward)),
                      found.has_gradient ? cell(names_of(found.backward)) : "has none"));
    rows.push_back(
        {JsonTree::Object{{"op", {std::string(op.name)}},
                          {"kernels", json_list(kernels_of(found))},
                          {"forward", json_list(names_of(found.forward))},
                          {"backward", found.has_gradient ? json_list(names_of(found.backward)) : JsonTree()},
                          {"note", {std::string(op.framework_note)}}}});
  }
  print(kLegend);
  if (!arguments.json.empty()) {
    write_file(arguments.json,
               {to_json({JsonTree::Object{{"format", {int64_t{1}}}, {"ops", {rows}}}}), "\n"});
  }
  return kExitPass;
}

}  // namespace detcheck
