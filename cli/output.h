#pragma once

#include <set>
#include <string>

#include "cli/arguments.h"
#include "core/report/report.h"
#include "reports/secrets.h"

namespace detcheck {

// Those of the environment and of the command line.
Secrets secrets_of(const std::vector<std::string>& words);

// Where a report goes. It is made before the check, so that a bad option costs no run.
class Output {
 public:
  // Throws Error if the allow file cannot be read, or an output cannot be written or would cost the user a
  // file.
  explicit Output(const Arguments& arguments);

  // Prints and saves the report, and returns the exit status.
  int deliver(Report report) const;

  // The two halves of `deliver`. The first adds what the command line says of the check.
  Report labelled(Report report, const Arguments& check) const;
  int publish(Reports reports) const;

  // While a watched job runs: prints these findings, and rewrites the files. Throws Error if one cannot be.
  void update(Report so_far, const std::vector<Finding>& findings) const;

  bool allows(const Finding& finding) const { return allowed_.contains(id_of(finding)); }
  const Secrets& secrets() const { return secrets_; }

 private:
  const Arguments& arguments_;
  Secrets secrets_;
  std::set<std::string> allowed_;
};

}  // namespace detcheck
