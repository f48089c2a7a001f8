#pragma once

#include <set>
#include <string>

#include "cli/arguments.h"
#include "core/report.h"

namespace detcheck {

class ModelDocument;

// Throws Error if an output of the command is a file that the model reads.
void refuse_to_replace_data(const Arguments& arguments, const ModelDocument& document);

// Where a report goes. It is made before the check, so that a bad option costs no run.
class Output {
 public:
  // Throws Error if the allow file cannot be read, or an output cannot be written or would replace an input.
  explicit Output(const Arguments& arguments);

  // Prints and saves the report, and returns the exit status.
  int deliver(Report report) const;

  // The two halves of `deliver`. The first adds what the command line says of the check.
  Report labelled(Report report, const Arguments& check) const;
  int publish(const Reports& reports) const;

 private:
  const Arguments& arguments_;
  std::set<std::string> allowed_;
};

}  // namespace detcheck
