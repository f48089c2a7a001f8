#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cli/arguments.h"
#include "core/model/document.h"
#include "probes/checks/reading/run_launcher.h"

// From the command line to what the checks take. Each throws Error on bad input.
namespace detcheck {

struct Assignment {
  std::string key;
  std::string value;
};

// At commas outside brackets and quotes.
std::vector<std::string> split_list(const std::string& list);

// Reads lists of KEY=VALUE. Throws Error.
std::vector<Assignment> assignments_of(std::string_view option, const std::vector<std::string>& lists);

void require_one_target(const Arguments& arguments);
// The model file with --set and then `changes` applied.
ModelDocument read_document(const Arguments& arguments, const std::vector<Assignment>& changes = {});
std::unique_ptr<Target> open_model(ModelDocument document);

// Writes a reproducer for each error that the model's check has found.
void reproduce_findings(const ModelDocument& document, const CheckOptions& options,
                        const std::optional<Side>& other_side, Report& report);

// False if the key is not one of a side's.
bool set_on_side(Side& side, const Assignment& assignment);

}  // namespace detcheck
